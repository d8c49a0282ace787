"""What a patch's neighbours add to its own evidence in the focal network.

`neighbours` is `[N, 9]`, each patch's 3 x 3 block, with -1 where there is no patch.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from ..networks.layers.tnam import AROUND

# A neighbour at a corner shares less with a patch than one at a side.
_CLOSENESS = (0.6, 1, 0.6, 1, 1, 0.6, 1, 0.6)
_PRIOR, _COUPLING, _ROUNDS = -5.0, 3.0, 3


def support(evidence: Tensor, neighbours: Tensor, clean: Tensor | float) -> Tensor:
    """`[N]` log-odds that neighbours lend, after three rounds of messages as in an Ising field.

    s_n = Σ_k closeness_k (m(e_k + s_k) - m(clean)),   m(h) = log (1 + e^(h+b+J)) / (1 + e^(h+b))

    A message runs from 0 to J. So one stray patch lends little, and clean neighbours take almost
    nothing from a focus of one patch. A missing neighbour counts as a typical `clean` one.
    """
    around = neighbours[:, AROUND]
    weights, index = (around >= 0) * evidence.new_tensor(_CLOSENESS), around.clamp(min=0)
    lent, usual = torch.zeros_like(evidence), _message(torch.as_tensor(clean))
    for _ in range(_ROUNDS):
        lent = (weights * (_message(evidence + lent) - usual)[index]).sum(1)
    return lent


def _message(belief: Tensor) -> Tensor:
    return softplus(belief + _PRIOR + _COUPLING) - softplus(belief + _PRIOR)
