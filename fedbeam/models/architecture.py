"""A network's description, from which it can be built again."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, field_validator

from fedbeam import plugins
from fedbeam.errors import InputError
from fedbeam.seeding import stream, torch_stream
from fedbeam.site import Description, Site

if TYPE_CHECKING:
    from torch import nn

Attention = Literal["embedded", "gaussian", "dot", "none"]

MODELS = {
    "paper": "fedbeam.models.paper:PaperNet",
    "hybrid": "fedbeam.models.hybrid:HybridNet",
    "position": "fedbeam.models.hybrid:PositionNet",
    "mashhadi": "fedbeam.models.earlier:MashhadiNet",
    "klautau": "fedbeam.models.earlier:KlautauNet",
}


class Architecture(Description):
    name: str = Field(default="paper", description=f"{', '.join(MODELS)}, or package.module:factory")
    attention: Attention | None = Field(
        default=None, description="the paper network's non-local block (default: embedded)"
    )
    width: int | None = Field(
        default=None, gt=0, description="units in each of the paper network's last hidden layers (64)"
    )

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in MODELS and not plugins.is_plugin(name):
            raise ValueError(f"unknown model; choose from {', '.join(MODELS)}, or give package.module:factory")
        return name

    def build(self, site: Site, seed: int = 0) -> "nn.Module":
        """A new network for `site`, whose initial weights depend on nothing but `seed`."""
        from torch import nn

        factory = plugins.load(MODELS.get(self.name, self.name))
        options = self.model_dump(include={"attention", "width"}, exclude_none=True)
        with torch_stream(stream(seed, "initial model")):
            try:
                model = factory(site, **options)
            except TypeError as error:
                raise InputError(f"{self.name} must take a Site and return a torch.nn.Module: {error}") from error
        if not isinstance(model, nn.Module):
            raise InputError(f"{self.name} must return a torch.nn.Module, not {type(model).__name__}")
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise InputError(f"{self.name} has lazy layers; give them their sizes, which follow from the Site")
        return model
