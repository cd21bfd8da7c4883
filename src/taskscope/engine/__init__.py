"""One latent Gaussian model for all tasks. Arrays in, arrays out.

    score of row i in task t  =  a_t + b_t f(x_i) + h_t(x_i) + u_group(i)
    label                     ~  Likelihood(score)

    x_i   the row's columns
    a_t   the task's level
    f     ~ GP(0, shared kernel): what the tasks of a cluster have in common
    b_t   the task's loading: near 1 if it agrees, -1 if it is reversed, any size in other units
    h_t   ~ GP(0, own kernel): how the task differs
    u     ~ N(0, group): a person's own effect, where rows repeat people

Boosted trees, a summary and a vendor's model each join as one more function with a factor.

    kernel, hyperparameters   the covariances, and how their lengths are learned
    slopes                    the linear fit that this starts from, with its few strong columns
    basis                     features on inducing points, so that cost is linear in the rows
    likelihoods, laplace      each kind of label, and the one routine that makes it normal
    dependence                how much many trials, or further rows of a person, can tell
    relations, sources        loadings and clusters; the posterior of f from each task's sums
    summing, bagging          the rows of large sources as sums; the sources' trees
    prior, target             what that says of one more task, and its posterior
    conditioning              that posterior under any likelihood
    booster, fitting          the trees; folds, and the fitted functions
    terms, trees              those functions as plain arrays

References
----------
Bonilla, Chai and Williams (2007), Multi-task Gaussian process prediction.
Rasmussen and Williams (2006), Gaussian Processes for Machine Learning.
Quinonero-Candela and Rasmussen (2005), A unifying view of sparse approximate Gaussian process
regression.
Ke and others (2017), LightGBM: a highly efficient gradient boosting decision tree.
"""
