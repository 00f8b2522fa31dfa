"""How far a sound implementation of a graph may stray: the graph is run again, with noise where it would round."""
