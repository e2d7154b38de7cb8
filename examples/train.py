"""An ordinary PyTorch job, in which nothing mentions rankscope. Rank 1's data comes slowly.

rankscope run --capture torch --out train -- torchrun --nproc-per-node 2 examples/train.py
rankscope why train
"""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader


def collate(samples: list[torch.Tensor]) -> torch.Tensor:
    time.sleep(0.06 if dist.get_rank() == 1 else 0.01)
    return torch.stack(samples)


dist.init_process_group("gloo")
layers = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.AdamW(model.parameters())
for batch in DataLoader(torch.randn(1280, 64), batch_size=32, collate_fn=collate):
    loss = nn.functional.mse_loss(model(batch), batch)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"rank {dist.get_rank()}: loss {loss.item():.3f}")
dist.destroy_process_group()
