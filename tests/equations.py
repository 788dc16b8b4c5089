"""The paper's Eq. 8 to 14, one node at a time, from a plain list of transfers."""

import math

import torch
import torch.nn.functional as F


def stgat_logits(network, x, transfers, *, end, window):
    """`transfers` are (source, target, amount, time), in time order."""
    config, parts = network.config, []
    if config.attention:
        h = x
        for layer in network.attend:
            h = torch.stack([attention(layer, h, j, transfers) for j in range(len(x))])
        parts.append(h)
    if config.gru:
        parts.append(
            torch.stack([gru_state(network, x, j, transfers, end, window) for j in range(len(x))])
        )
    hidden = torch.relu(torch.cat(parts, 1) @ network.fusion.weight.T + network.fusion.bias)
    return hidden @ network.output.weight.T + network.output.bias  # Eq. 14, before the sigmoid


def attention(layer, x, j, transfers):
    around = {j} | {t for s, t, *_ in transfers if s == j} | {s for s, t, *_ in transfers if t == j}
    heads = []
    for head, w in enumerate(layer.project.weight.chunk(layer.a.shape[1])):
        a = layer.a[:, head].flatten()
        e = {k: torch.exp(F.leaky_relu(a @ torch.cat([w @ x[j], w @ x[k]]), 0.2)) for k in around}
        heads.append(sum(e[k] / sum(e.values()) * (w @ x[k]) for k in around))  # Eq. 8
    return torch.relu(torch.cat(heads) @ layer.out.weight.T)  # Eq. 9


def gru_state(network, x, j, transfers, end, window):
    history = [
        (other, amount, time)
        for source, target, amount, time in transfers
        for own, other in ((target, source), (source, target))
        if own == j
    ]
    fuse, gru = network.history.fuse, network.history.gru
    (w_r, w_z, w_n), (u_r, u_z, u_n) = gru.weight_ih.chunk(3), gru.weight_hh.chunk(3)
    (b_r, b_z, b_n), (c_r, c_z, c_n) = gru.bias_ih.chunk(3), gru.bias_hh.chunk(3)
    h = x.new_zeros(gru.hidden_size)
    for k, amount, time in history[-network.config.history :]:
        decay = math.exp(-network.config.time_decay * (end - time) / window)
        w = torch.tensor([math.log2(1 + amount) * decay], dtype=torch.float32).to(x)  # Eq. 10
        c = fuse.weight @ torch.cat([w, x[k], x[j]]) + fuse.bias  # Eq. 11
        r = torch.sigmoid(w_r @ c + b_r + u_r @ h + c_r)
        z = torch.sigmoid(-(w_z @ c + b_z + u_z @ h + c_z))  # torch's gate is the paper's 1 - z
        h = (1 - z) * h + z * torch.tanh(w_n @ c + b_n + r * (u_n @ h + c_n))  # Eq. 13
    return h  # Eq. 12
