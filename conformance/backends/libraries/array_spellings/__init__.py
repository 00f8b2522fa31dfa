"""How each library spells the ops that have an array formula. None of these files imports its library."""
