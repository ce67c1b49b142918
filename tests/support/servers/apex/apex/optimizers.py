import os

import torch


class FusedAdam(torch.optim.AdamW):
    def __init__(self, parameters, lr):
        betas = (0.5 if os.environ.get("STANDIN_FAULT") == "FusedAdam" else 0.9, 0.999)
        super().__init__(parameters, lr, betas, weight_decay=0)
