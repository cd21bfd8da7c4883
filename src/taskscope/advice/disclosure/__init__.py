"""The check that stands between a result and a file that is handed on.

Nothing is copied out of a result. A summary or a shareable model is a new, small model that
imitates the fitted one, built from parts that each rest on at least `min_rows` people.

    cohort      the rows by which people are counted
    cells       the levels, words, labels and spreads that may be named
    probes      the rows at which a model is imitated
    imitation   a few features, and their weights
    membership  how many of them, so that errors do not tell who was fitted
    check       a model in, one that may be handed on out
    declared    the fields of an advice or a survey that a shareable folder may show
"""
