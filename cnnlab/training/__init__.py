"""Recipes, losses, optimisers, the pure step, the compiled trainer and the loop."""

from cnnlab.training.levenberg_marquardt import estimate_curvature, levenberg_marquardt
from cnnlab.training.losses import LOSSES, cross_entropy, hinge, rbf_map, rbf_mse, squared_error
from cnnlab.training.mixing import cutmix, mixup
from cnnlab.training.optimizers import create_optimizer, create_schedule
from cnnlab.training.recipe import Recipe
from cnnlab.training.recipes import RECIPE_NAMES, get_recipe
from cnnlab.training.step import TrainState, create_state, train_step

__all__ = [
    "LOSSES",
    "RECIPE_NAMES",
    "Recipe",
    "TrainState",
    "create_optimizer",
    "create_schedule",
    "create_state",
    "cross_entropy",
    "cutmix",
    "estimate_curvature",
    "get_recipe",
    "hinge",
    "levenberg_marquardt",
    "mixup",
    "rbf_map",
    "rbf_mse",
    "squared_error",
    "train_step",
]
