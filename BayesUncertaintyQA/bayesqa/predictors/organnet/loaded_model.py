"""A model's networks, loaded once for each device and kept while the model lives."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from bayesqa.core.errors import InputError
from bayesqa.core.model_card import ModelCard
from bayesqa.predictors.model_directory import WEIGHTS_FILE, Model
from bayesqa.predictors.organnet.network.device_config import DeviceConfig
from bayesqa.predictors.organnet.network.weights import Networks

_loaded: WeakKeyDictionary[Model, dict[DeviceConfig, Networks]] = WeakKeyDictionary()


@dataclass(frozen=True)
class LoadedModel:
    card: ModelCard
    networks: Networks
    device_config: DeviceConfig

    @classmethod
    def from_model(cls, model: Model, device: str = "auto") -> "LoadedModel":
        device_config = DeviceConfig.from_name(device)
        loaded = _loaded.setdefault(model, {})
        if device_config not in loaded:
            networks = Networks(model.card)
            try:
                networks.load_weights(model.directory / WEIGHTS_FILE)
            except RuntimeError as error:
                raise InputError(
                    f"The weights in {model.directory} do not fit their card. Copy the directory again."
                ) from error
            loaded[device_config] = networks.to(device_config.device).eval().requires_grad_(False)
        return cls(model.card, loaded[device_config], device_config)
