"""Whether a setting acts in a plan. One that acts nowhere is refused."""

from cnnlab.errors import UsageError, check_choice
from cnnlab.models import identify
from cnnlab.plans import networks, probes
from cnnlab.plans.idle import SCHEDULE, UPDATE_RULE
from cnnlab.plans.plan import Plan
from cnnlab.plans.resolving import known_arguments, network_for, option_names
from cnnlab.plans.settings import MODEL, Settings
from cnnlab.training import Recipe
from cnnlab.training.step import first_state

_SET_ELSEWHERE = ("name", "num_classes", "dtype", "image_size")


def why_idle(key: str, plan: Plan, source: networks.Source, named: Recipe, settings: Settings) -> str | None:
    """Why one of the settings has no effect in the plan; None if it acts, or only spells out a default."""
    if key == "dtype":
        return None if settings[key] == plan.dtype else "the model has no field or argument dtype"
    if key in plan.idle:
        if key == "augment" or ("optimizer" in plan.own and key in (*SCHEDULE, *UPDATE_RULE)):
            return plan.idle[key]
        is_default = getattr(named.override(**{key: settings[key]}), key) in (
            getattr(named, key),
            getattr(Recipe, key),
        )
        return None if is_default else plan.idle[key]
    if key == "init" or key.startswith(MODEL):
        return _why_idle_in_network(key, plan, source, named, settings)
    return None


def _why_idle_in_network(
    key: str, plan: Plan, source: networks.Source, named: Recipe, settings: Settings
) -> str | None:
    option, names = key.removeprefix(MODEL), option_names(source, settings)
    if key != "init" and names is not None and option not in names:
        if option == "width" and settings[key] == 1 and identify(plan.model):
            return None
        if option in _SET_ELSEWHERE:
            return "the data set, the recipe or --dtype sets it"
        try:
            check_choice("model option", option, names)
        except UsageError as error:
            return str(error).removesuffix(".")

    size, others = (
        max(plan.preprocessing.size),
        {name: value for name, value in settings.items() if name != key},
    )
    try:
        built = [
            (network_for(source, each, named, plan.dataset, size)[0], each) for each in (settings, others)
        ]
        options = [networks.stored_options(net, source, known_arguments(source, each)) for net, each in built]
        if options[0] == options[1]:
            return None
        starts = [first_state(network, plan.preprocessing.shape) for network, _ in built]
        variables = [start.eval_shape(probes.SEED).variables for start in starts]
    except Exception:  # The network cannot do without it.
        return None
    if variables[0] != variables[1]:
        return None

    def traces(number: int) -> list[str]:
        parts = built[number][0], variables[number], plan.preprocessing.shape
        return [
            each.trace_hash
            for each in (
                probes.of_start(starts[number]),
                probes.of_training(*parts),
                probes.of_evaluation(*parts),
            )
        ]

    return "the network is the same without it" if traces(0) == traces(1) else None
