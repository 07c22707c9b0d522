"""The command that shows what a network has learned."""

from pathlib import Path

from absl import flags
from absl.flags import FlagValues

import cnnlab
from cnnlab import files
from cnnlab.cli import flags as groups
from cnnlab.cli.using import check_one_source, open_sources, source_flags


def explain_flags(values: FlagValues) -> None:
    source_flags(values)
    groups.define_data_flags(values, dataset=None)
    image = "The picture to follow through the network. By default the first test image, else a sample."
    flags.DEFINE_string("image", None, image, values)
    output = (
        f"The page to write. By default explain.html in the run folder, else one under {groups.RUNS_DIR}/."
    )
    flags.DEFINE_string("output", None, output, values)


def explain(values: FlagValues) -> None:
    """Write one HTML page on what a network has learned.

    Without --dataset, a run's mistakes are those on its own data.
    """
    check_one_source(values)
    [source] = open_sources(values)
    if values.run:
        name = None
        default = Path(values.run[0], "explain.html")
    else:
        name = cnnlab.Entry(values.pretrained[0]).name
        default = Path(groups.RUNS_DIR, f"{files.safe_name('explain', name)}.html")
    explanation = cnnlab.explain(
        source,
        values.dataset,
        image=values.image,
        output=values.output or None,
        data_dir=values.data_dir,
        data_options=groups.data_options(values),
        name=name,
    )
    if not values.output:  # cnnlab chose this name, so a link there is replaced and not followed.
        files.write_text(default.expanduser(), explanation.page)
    print(f"Saved {values.output or default}")
