"""The plan: a request with everything settled that it left to the preset or the data. None here means "none"."""

from dataclasses import dataclass
from typing import Literal

from cores_star.settings.config import (
    Config,
    ConsistencyConfig,
    ModelConfig,
    OptimiserConfig,
    Preset,
    SieveConfig,
)


@dataclass(frozen=True, kw_only=True)
class ModelPlan(ModelConfig):
    embedding: Literal["fp32", "bf16", "int8"]
    features: Literal["auto", "output", "patches", "layers", "raw"]
    fine_tune: bool


@dataclass(frozen=True, kw_only=True)
class OptimiserPlan(OptimiserConfig):
    learning_rate: float
    weight_decay: float


@dataclass(frozen=True, kw_only=True)
class SievePlan(SieveConfig):
    epochs: int
    batch_size: int
    beta: float
    optimiser: OptimiserPlan


@dataclass(frozen=True, kw_only=True)
class ConsistencyPlan(ConsistencyConfig):
    epochs: int
    batch_size: int
    tolerance: float
    optimiser: OptimiserPlan


@dataclass(frozen=True, kw_only=True)
class Plan(Config):
    preset: Preset
    mixed_precision: Literal["no", "fp16", "bf16"]
    model: ModelPlan
    sieve: SievePlan
    consistency: ConsistencyPlan
