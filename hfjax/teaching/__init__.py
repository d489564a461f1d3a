"""Adding a class to a trained model, by fitting one row of its last layer.

Windows of the clips are augmented and mapped to embeddings, the last layer's input. A logistic
regression separates them from the replay set: embeddings of synthetic windows of the old classes. A
third of both is held out for scoring.
"""
