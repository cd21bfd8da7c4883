"""The check that stands between a result and a file that is handed on.

Nothing is copied out of a result. A summary or a shareable model is a new, small model that
imitates the fitted one, built from parts that each rest on at least `min_rows` people.

    cohort      the rows by which people are counted
    cells       the levels, words, labels and spreads that may be named
    labels      whether any figure on a table's labels may be given
    imitation   the rows at which a model is imitated, a few features, and their weights
    check       a model in, one that may be handed on out; so few weights that errors tell little
    declared    the fields of an advice or a survey that a shareable folder may show
"""
