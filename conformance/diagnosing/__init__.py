"""`diagnose`: is a function numerically stable, and if not, which line is to blame?"""
