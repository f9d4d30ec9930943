"""A simulated world, in which the real `watch` loop is judged by the truth and by what receivers hold.

python -m tests.world FIRST_SEED SEEDS [DAYS]
"""
