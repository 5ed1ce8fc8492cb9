from torch import Tensor

from shiftkit.parts import Loss, View
from shiftkit_t2i.adapter import Adapter
from shiftkit_t2i.diffusion import Features
from shiftkit_t2i.specs import DenoisingSpec


class Denoising(Loss[DenoisingSpec]):
    def forward(self, view: View) -> Tensor:
        denoiser, batch = self.setup.part(self.spec.of), view.batch
        features: Features = ()
        if isinstance(adapter := denoiser, Adapter):
            denoiser, features = adapter.denoiser(), adapter.features(batch)
        cubic = self.spec.timesteps == "cubic"
        return denoiser.error(batch, denoiser.context(batch), features, cubic)
