"""Commands that run, train or list models."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import pc_plugins
from pc_plugins.cli.options import (
    Force,
    Methods,
    Plugins,
    Protocol,
    RunSettings,
    Seed,
    Settings,
    load_plugins,
    method_settings,
    pairs,
)
from pc_plugins.cli.output import Output, Require, planned, publish
from pc_plugins.errors import InputError
from pc_plugins.files.disk import check_free

Script = Annotated[Path, Argument(help="What you would give to python. Our options come before it.")]
ScriptArguments = Annotated[list[str] | None, Argument(help="The script's own.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N.  [default: a GPU if there is one]")]
Shims = Annotated[
    list[str] | None, Option("--shim", metavar="NAME", help="Make old code run. An error names the one that it needs.")
]
Features = Annotated[bool, Option("--features", help="Keep the features in the score files, for anchor.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]


def demo(
    seed: Seed = 0,
    save: Annotated[Path | None, Option(metavar="FILE", help="Keep the scores, to try the other commands on.")] = None,
    save_train: Annotated[Path | None, Option(metavar="FILE", help="Keep the training scores, for --train.")] = None,
    require: Require = None,
    json: Output = None,
    html: Output = None,
    force: Force = False,
) -> None:
    """Train a small model on data made on the spot, patch it, and compare."""
    from pc_plugins.demo import demo_scores

    outputs = planned(None, force, (), json=json, html=html)
    check_free([file for file in (save, save_train, *outputs.values()) if file and file != "-"], force)
    scores, training = demo_scores(seed)
    if save:
        pc_plugins.save_scores(scores, save, overwrite=force)
    if save_train:
        pc_plugins.save_scores(training, save_train, overwrite=force)
    report = pc_plugins.compare(scores, train=training, seed=seed, require=require or (), figures=bool(html))
    publish([report], outputs, None, force)


def run(
    script: Script,
    arguments: ScriptArguments = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the results.  [default: pc-plugins-runs/<time>]")
    ] = None,
    adapter: Annotated[str | None, Option(metavar="NAME", help="[default: recognised from the repo]")] = None,
    correction: Annotated[
        Path | None, Option(metavar="FILE", help="Let the script's evaluator see this correction.")
    ] = None,
    zla: Annotated[float | None, Option(metavar="SIGMA", help="Add the ZLA offset to the classification loss.")] = None,
    zlap: Annotated[bool, Option("--zlap", help="Then train the prototype classifier on the last features.")] = False,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="What the repo hard-codes: data, device, ...")
    ] = None,
    methods: Methods = None,
    setting: RunSettings = None,
    protocol: Protocol = None,
    features: Features = False,
    seed: Seed = 0,
    plugin: Plugins = None,
    shim: Shims = None,
    shims_only: Annotated[bool, Option("--shims-only", help="Capture nothing, as for a training stage.")] = False,
    force: Force = False,
) -> None:
    """Run a repo's script unmodified, and compare on its last evaluation."""
    if shims_only:
        if any([out, correction, zla is not None, zlap, methods, setting, protocol, features]):
            raise InputError("--shims-only captures and changes nothing, so no option of the comparison applies")
        options: dict[str, Any] = {"adapter": adapter, "plugins": plugin or (), "shims": shim or ()}
        raise Exit(pc_plugins.run_with_shims(script, arguments or (), settings=pairs("--set", settings), **options))
    done = pc_plugins.run(
        script,
        arguments or (),
        out=out,
        adapter=adapter,
        correction=correction,
        zla=zla,
        zlap=zlap,
        plugins=plugin or (),
        shims=shim or (),
        settings=pairs("--set", settings),
        methods=methods,
        method_settings=method_settings(setting),
        protocol=protocol or "crossfit",
        features=features,
        seed=seed,
        overwrite=force,
    )
    if done.report:
        print(f"\n{done.report}\nResults are in {done.out}")
    raise Exit(done.status)


def train(
    data: Annotated[Path, Argument(help="An xlsa17 folder, or the features.safetensors that run or train kept.")],
    out: Out,
    generator: Annotated[str | None, Option(metavar="centers|wgan|vae", help="[default: centers]")] = None,
    classifier: Annotated[str | None, Option(metavar="zlap|softmax", help="[default: zlap]")] = None,
    sigma: Annotated[
        float | None, Option(metavar="X", help="[default: chosen on a split of the training classes]")
    ] = None,
    zla: Annotated[bool, Option(help="Train with the ZLA offset.")] = True,
    preset: Annotated[str, Option(metavar="default|upstream|paper", help="The settings to start from.")] = "default",
    generated: Annotated[int | None, Option(help="Generated samples per unseen class.")] = None,
    epochs: Annotated[int | None, Option(help="Of the classifier.")] = None,
    generator_epochs: Annotated[int | None, Option(help="Of wgan or vae.")] = None,
    hidden: Annotated[int | None, Option(help="The width of wgan's or vae's hidden layers.")] = None,
    embedding: Annotated[str | None, Option(metavar="att|sent", help="Which <name>_splits.mat to read.")] = None,
    features_file: Annotated[
        str | None, Option(metavar="NAME", help="Which <name>.mat has the features.  [default: res101 or the only one]")
    ] = None,
    save_val: Annotated[bool, Option("--save-val", help="Write val_scores.npz even if σ is given.")] = False,
    methods: Methods = None,
    settings: Settings = None,
    protocol: Protocol = None,
    features: Features = False,
    seed: Seed = 0,
    device: Device = None,
    plugin: Plugins = None,
    force: Force = False,
) -> None:
    """Train a generator and a classifier with ZLA. Run it again to resume."""
    load_plugins(plugin)
    recipe = pc_plugins.Recipe.preset(
        preset,
        generator=generator,
        classifier=classifier,
        sigma=sigma,
        zla=zla,
        generated=generated,
        epochs=epochs,
        generator_epochs=generator_epochs,
        hidden=hidden,
        seed=seed,
    )
    report = pc_plugins.train(
        data,
        out,
        recipe,
        embedding=embedding,
        features_file=features_file,
        save_val=save_val,
        methods=methods,
        method_settings=method_settings(settings),
        protocol=protocol or "crossfit",
        features=features,
        device=device,
        overwrite=force,
    )
    print(f"{report}\nResults are in {out}")


def features(
    images: Annotated[Path, Argument(help="A folder with one folder of images per class.")],
    out: Out,
    attributes: Annotated[Path | None, Option(metavar="FILE", help="A table with one row per class.")] = None,
    unseen: Annotated[
        Path | None, Option(metavar="FILE", help="A list of the classes to leave out of training.")
    ] = None,
    classes: Annotated[
        Path | None, Option(metavar="FILE", help="The class names in row order, if the attributes have none.")
    ] = None,
    split: Annotated[
        Path | None, Option(metavar="DIR", help="An xlsa17 folder to follow, in place of --attributes and --unseen.")
    ] = None,
    backbone: Annotated[str, Option(metavar="TIMM_NAME", help="Any pretrained timm model.")] = "resnet101.tv_in1k",
    word_vectors: Annotated[
        Path | None, Option(metavar="FILE", help="GloVe text or .npy, for models that read word vectors.")
    ] = None,
    maps: Annotated[bool, Option("--maps", help="Also write TransZero's HDF5 feature maps.")] = False,
    float32: Annotated[bool, Option("--float32", help="Do not use half precision, even where it is faster.")] = False,
    batch_size: Annotated[int, Option(min=1, metavar="N")] = 32,
    seed: Seed = 0,
    device: Device = None,
    force: Force = False,
) -> None:
    """Turn folders of images into an xlsa17 folder. Run it again to resume."""
    print(
        pc_plugins.features(
            images,
            attributes,
            unseen,
            out,
            classes=classes,
            split=split,
            backbone=backbone,
            word_vectors=word_vectors,
            maps=maps,
            float32=float32,
            batch_size=batch_size,
            seed=seed,
            device=device,
            overwrite=force,
        )
    )


def adapters(plugin: Plugins = None) -> None:
    """List the adapters, methods, metrics and report formats, and where each came from."""
    from pc_plugins.plugins.registry import entries

    load_plugins(plugin)
    width = max(len(entry.name) for entry in entries())
    for entry in entries():
        print(f"{entry.kind:7}  {entry.name:{width}}  {entry.origin}")


def find(
    script: Script,
    arguments: ScriptArguments = None,
    seconds: Annotated[float, Option(min=0, help="Stop the script after this long, if no draft is proved.")] = 300,
    plugin: Plugins = None,
    shim: Shims = None,
) -> None:
    """Watch a short run of an unknown script, and draft an adapter that reproduces its figures."""
    finder = pc_plugins.find(script, arguments or (), seconds=seconds, plugins=plugin or (), shims=shim or ())
    print(finder.listing(), file=sys.stderr)
    print(finder.declaration(), end="")
