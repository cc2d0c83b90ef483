"""The papers' costs and distances for one unpadded pair. Entropic plans come from POT."""

import numpy as np
import ot
import torch
from scipy.special import kl_div


def cosine_cost(x, y):
    return torch.stack([torch.stack([1 - a @ b / (a.norm() * b.norm()) for b in y]) for a in x])


def kl_cost(p, q):
    def kl(a, b):
        return (a * (a / b).log()).sum()

    return torch.stack([torch.stack([(kl(a, b) + kl(b, a)) / 2 for b in q]) for a in p])


def ipot(x, y, beta):
    return ipot_on(cosine_cost(x, y), beta)


def ipot_on(cost, beta):
    """Algorithm 2 and equation 10 of the SFOT paper."""
    n, m = cost.shape
    order = [[1 / ((i / n - j / m) ** 2 + 1) for j in range(1, m + 1)] for i in range(1, n + 1)]
    cost = cost.double() - beta * torch.tensor(order)
    kernel, plan, sigma = np.exp(-cost.detach().numpy() / 0.5), np.ones((n, m)), np.ones(m) / m
    for _ in range(50):
        q = kernel * plan
        delta = 1 / (n * q @ sigma)
        sigma = 1 / (m * q.T @ delta)
        plan = np.diag(delta) @ q @ np.diag(sigma)
    return (torch.from_numpy(plan) * cost).sum()


def entropic(x, y):
    return entropic_on(cosine_cost(x, y))


def entropic_on(cost):
    """Equation 4 of the Sinkhorn paper."""
    cost = cost.double()
    a, b = map(ot.unif, cost.shape)
    plan = ot.sinkhorn(a, b, cost.detach().numpy(), 0.2, stopThr=1e-8, numItermax=20_000)
    divergence = (plan * np.log(plan / np.outer(a, b))).sum()
    return (torch.from_numpy(plan) * cost).sum() + 0.2 * divergence


def debiased(x, y):
    """Equation 6 of the Sinkhorn paper."""
    return entropic(x, y) - entropic(x, x) / 2 - entropic(y, y) / 2


def unbalanced(x, y):
    cost, a, b = cosine_cost(x, y).double(), ot.unif(len(x)), ot.unif(len(y))
    plan = ot.sinkhorn_unbalanced(a, b, cost.detach().numpy(), 0.2, 0.5, stopThr=1e-10)
    marginals = kl_div(plan.sum(1), a).sum() + kl_div(plan.sum(0), b).sum()
    price = 0.2 * kl_div(plan, np.outer(a, b)).sum() + 0.5 * marginals
    return (torch.from_numpy(plan) * cost).sum() + price
