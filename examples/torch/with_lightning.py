"""An autoencoder trained by Lightning, with a cosine schedule by epoch."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class Autoencoder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(16, 8), nn.LayerNorm(8), nn.ReLU())
        self.decoder = nn.Linear(8, 16)

    def training_step(self, batch):
        return nn.functional.mse_loss(self.decoder(self.encoder(batch)), batch)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=1e-3)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=50)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "epoch"}}


trainer = lightning.Trainer(max_epochs=50, accumulate_grad_batches=2, gradient_clip_val=0.5)
trainer.fit(Autoencoder(), DataLoader(torch.randn(1024, 16), batch_size=32, shuffle=True))
