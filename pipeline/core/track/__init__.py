"""Step 2: a VM's events become incidents.

These always hold:

1. A VM's incidents follow from its events in the order of their own times, and from the look-ups and
   listings that were made. The order in which entries arrive, and how often, changes nothing.
2. A VM has at most one open incident. A further failure joins it, with the worse verdict and the later
   deadline of the two.
3. Nothing is concluded from silence until the source has been read past the deadline, and the VM has been
   looked up if that is possible.
4. Good news needs evidence. Local SSD data that is lost stays lost, and what is not known stays at risk.
5. Each change to an incident is published once, with a higher revision.
6. An event that arrives in order costs the same time and stored bytes, however long its VM's history is.

From the outside in:

    tracker.py       the machine: when to judge, what to ask, and what to publish
    repeats.py       whether an entry was seen before
    listings.py      where a listing of the fleet differs from what is believed
    history.py       a VM's stored events, in pages, and which of them must be read again
    verdicts.py      reads events in order, and gives incidents
    transitions.py   the table of what each event, and silence, does to an incident
    prediction.py    what a VM's policy predicts at the moment of a failure
"""
