import os

import torch


class FusedLayerNorm(torch.nn.LayerNorm):
    def forward(self, x):
        # The fault is the sample variance in place of the population's.
        variance = x.var(-1, unbiased=os.environ.get("STANDIN_FAULT") == "FusedLayerNorm", keepdim=True)
        return (x - x.mean(-1, keepdim=True)) / (variance + self.eps).sqrt()
