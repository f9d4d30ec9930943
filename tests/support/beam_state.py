class Cell:
    """Stands in for a value or a bag of Beam state."""

    def __init__(self):
        self.value, self.reads = [], 0

    def read(self):
        self.reads += 1
        return self.value

    def write(self, value):
        self.value = value

    def add(self, page):
        self.value = [*self.value, page]

    def clear(self):
        self.value = []
