"""`run` never reports the wrong samples, and never loses a file."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, report_in, simulated

import pc_plugins
from pc_plugins.files import folder

ADAPTER = """
import pc_plugins

@pc_plugins.hookimpl
def pc_adapters():
    labels = pc_plugins.Batches("evaluator.loader", 1)
    where = dict(head="experiment:Net.forward", scores="head.result.log_probs", seen="head.self.seen_classes")
    return [pc_plugins.Adapter("toy", kind="log-probs", evaluator="experiment:validate", labels=labels, **where, {})]
"""
SOURCE = (ROOT / "examples/tutorial/experiment.py").read_text()
EVALUATE = SOURCE.splitlines()[-1].strip()
RUN = "run", "--plugin=adapter.py", "--methods=none,cs", "--out=out"


@pytest.fixture
def script(tmp_path, monkeypatch):
    """The tutorial's experiment, with other evaluations in each epoch and more lines at its end."""
    monkeypatch.chdir(tmp_path)

    def write(then="", each_epoch=EVALUATE, adapter='accuracy="evaluator.result"', source=SOURCE):
        Path("adapter.py").write_text(ADAPTER.format(adapter))
        Path("experiment.py").write_text(source.replace(EVALUATE, each_epoch) + then + "\n")
        return "experiment.py"

    return write


def process(*args, **environment):
    command = [sys.executable, "-m", "pc_plugins", *map(str, args)]
    return subprocess.run(command, capture_output=True, env=os.environ | environment, timeout=120)


def contents(path):
    files = [file for file in Path(path).rglob("*") if file.is_file() and not file.name.startswith(".")]
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in files}


def test_runs_that_start_in_one_second_get_their_own_folders(cli, script, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "now")
    for _ in range(2):
        cli(*RUN[:-1], script())
    assert sorted(path.parent.name for path in Path("pc-plugins-runs").glob("*/report.json")) == ["now", "now-2"]


def test_a_folder_has_one_owner(refused, cli, script):
    owner = folder.OwnedFolder(Path("out"))
    assert "in use by another run" in refused(*RUN, "--force", script())
    owner.close()
    assert cli(*RUN, script()).status == 0


@pytest.mark.parametrize("listed", [True, False], ids=["listed", "from version 0.1"])
def test_force_replaces_only_what_we_wrote(cli, script, listed):
    cli(*RUN, "--methods=cs,pc", script())
    if not listed:
        Path("out", folder.LIST).unlink()
    own = ["zlap/src/model.py", "corrections/mine.safetensors", "earlier/scores.npz", "scores_backup.npz"]
    for name in own:
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).write_text("mine")
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    assert cli(*RUN, "--out=copy", "--force", script()).status == 0
    after = contents("copy")
    assert [after.pop(name) for name in own] == [b"mine"] * 4
    assert sorted(after) == ["corrections/cs.safetensors", "report.json", "scores.npz", "weights.safetensors"]


def test_files_that_were_removed_by_hand_are_written_again_and_stay(cli, script):
    cli(*RUN, script())
    before = contents("out")
    for name in before:
        Path("out", name).unlink()
    assert cli(*RUN, script()).status == 0
    assert contents("out").keys() == before.keys()


def test_a_run_that_fails_keeps_the_earlier_results(cli, script):
    cli(*RUN, script())
    before = contents("out")
    assert "still in out/earlier" in cli(*RUN, "--force", script("1 / 0")).out
    assert contents("out/earlier") == before


@pytest.mark.parametrize("name", ["val_scores.npz", "classifier.safetensors", "weights.safetensors"])
def test_a_folder_of_version_0_1_gives_up_only_what_that_run_wrote(cli, refused, script, name):
    cli(*RUN, script())
    Path("out", folder.LIST).unlink()
    Path("out", name).write_text("mine")
    assert "is not as pc-plugins wrote it" in refused(*RUN, "--force", script())
    assert Path("out", name).read_text() == "mine"


def test_an_edit_in_the_middle_of_a_large_file_is_noticed(tmp_path):
    owner = folder.OwnedFolder(tmp_path)
    owner.write({"weights": lambda path: path.write_bytes(bytes(2**23))})
    (tmp_path / "weights").write_bytes(bytes(2**22) + b"1" + bytes(2**22 - 1))
    with pytest.raises(pc_plugins.InputError, match="is not as pc-plugins wrote it"):
        owner.check_names(["weights"])
    owner.close()


def test_a_link_is_never_written_through(cli, refused, script):
    cli(*RUN, script())
    Path("out/weights.safetensors").rename("out/best.safetensors")
    Path("out/weights.safetensors").symlink_to("best.safetensors")
    assert "is not as pc-plugins wrote it" in refused(*RUN, "--force", script())


@pytest.mark.parametrize("world_size", ["1", "2"])
def test_a_stray_rank_in_the_environment_replaces_nothing(cli, script, monkeypatch, world_size):
    cli(*RUN, script())
    before = contents("out")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", world_size)
    assert cli(*RUN, script()).status == 2
    assert contents("out") == before


def test_two_outputs_cannot_share_a_file(refused, tmp_path):
    assert "the same place" in refused("demo", "--save", tmp_path / "x.npz", "--json", tmp_path / "x.npz", "--force")


@pytest.mark.parametrize("name", ["scores.npz", "corrections/cs.safetensors"])
def test_a_file_of_the_users_under_one_of_our_names_is_refused_even_with_force(cli, refused, script, name):
    cli(*RUN, script())
    Path("out", name).write_text("mine")
    assert "is not as pc-plugins wrote it" in refused(*RUN, "--force", script())
    assert Path("out", name).read_text() == "mine"


@pytest.mark.parametrize(
    "given",
    [
        ["--correction=out/corrections/cs.safetensors", "experiment.py"],
        ["experiment.py", "--resume=out/weights.safetensors"],
    ],
)
def test_force_never_replaces_what_the_run_was_given(cli, refused, script, given):
    cli(*RUN, script())
    before = contents("out")
    assert "is an input of this command" in refused(*RUN, "--force", *given)
    assert contents("out") == before


@pytest.mark.parametrize("failing", ["numpy.savez", "pc_plugins.results.save_report"])
def test_on_a_full_disk_the_earlier_results_survive(cli, refused, script, monkeypatch, failing):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    cli(*RUN, script())
    before = contents("out")
    with monkeypatch.context() as disk:
        disk.setattr(failing, full)
        assert "No space left" in refused(*RUN, "--force", script())
    assert contents("out" if failing == "numpy.savez" else "out/earlier") == before
    assert cli(*RUN, "--force", script()).status == 0
    assert sorted(contents("out")) == sorted(before)


@pytest.mark.parametrize("when", ["each_epoch", "then"])
def test_a_score_file_that_the_script_writes_into_the_folder_is_kept(cli, script, when):
    save = 'open("out/scores.npz", "w").write("mine")'
    done = cli(*RUN, script(**{when: f"{save}; {EVALUATE}" if when == "each_epoch" else save}))
    assert Path("out/scores.npz").read_text() == "mine"
    assert "ours is scores.pc-plugins.npz" in done.out
    assert pc_plugins.load_scores("out/scores.pc-plugins.npz").sha256 == report_in("out")["sha256"]


@pytest.mark.parametrize(
    "command",
    [
        "compare x.npz --json=x.npz",
        "compare x.npz --format=markdown=./link.npz",
        "fit x.npz --method=cs --out=x.npz",
        "predict x.npz --correction=c.safetensors --out=x.npz",
    ],
)
def test_no_command_replaces_its_input(refused, command):
    pc_plugins.save_scores(simulated(), "x.npz")
    Path("link.npz").symlink_to("x.npz")
    assert "is an input of this command" in refused(*command.split(), "--force")
    assert pc_plugins.load_scores("x.npz").rows == 360


@pytest.mark.parametrize(
    "ending",
    [
        "import atexit; atexit.register(save); atexit.unregister(atexit.register(quit))",
        "import atexit; atexit.register(save); 1 / 0",
        "import threading; threading.Timer(0.3, save).start()",
        "import concurrent.futures as f, time; f.ThreadPoolExecutor().submit(lambda: [time.sleep(0.3), save()])",
    ],
)
def test_what_the_script_leaves_for_its_end_still_finds_its_classes(cli, script, ending):
    done = cli(*RUN, script(f"def save(): torch.save([Net, validate.__name__], 'model.pt'); print('saved')\n{ending}"))
    assert done.status == ("1 / 0" in ending)
    assert done.out.index("saved") < done.out.index("Protocol")
    assert b"Net" in Path("model.pt").read_bytes()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.parametrize("raw", ["sys.stdout.buffer", "sys.stdout.detach()", "open(1, 'wb')"])
def test_a_script_may_wrap_its_output_anew(script, raw):
    done = process(*RUN, script(f"import io, sys; sys.stdout = io.TextIOWrapper({raw}); print('its last line')"))
    assert done.returncode == 0
    assert done.stdout.index(b"its last line") < done.stdout.index(b"Results are in")


def test_a_forked_child_ends_without_a_comparison(script):
    done = process(*RUN, script("import os, sys\nif not os.fork(): sys.exit(5)\nprint('child', os.wait()[1] >> 8)"))
    assert (done.returncode, done.stdout.count(b"Protocol")) == (0, 1)
    assert b"child 5" in done.stdout


def test_after_os_exit_the_last_evaluation_is_kept(script):
    done = process(*RUN, script("import os; os._exit(4)"))
    assert done.returncode == 4
    assert b"compare its last evaluation" in done.stderr
    assert b'evaluation\\": 3' in Path("out/weights.safetensors").read_bytes()
    assert "may not be the last" not in str(pc_plugins.compare("out/scores.npz", "cs"))


def test_scores_that_were_saved_midway_say_so(cli, script):
    cli(*RUN, script("import shutil; shutil.copy('out/scores.npz', 'midway.npz')"))
    assert "saved while the script still ran" in cli("compare", "midway.npz").out


@pytest.fixture
def expected(cli, script):
    cli(
        *RUN,
        "--out=plain",
        script(each_epoch="[validate(model, ordered(x)) for x in (test_seen, test_unseen)]", source=ORDERED),
    )
    return pc_plugins.load_scores("plain/scores.npz")


# A loader of its own order and generator, so that further passes leave the training as it was.
ORDERED = SOURCE.replace(
    "if __name__ ==",
    "def ordered(loader, stop=None, noise=0):\n"
    "    x, y = (tensor[:stop] for tensor in loader.dataset.tensors)\n"
    "    return DataLoader(TensorDataset(x + noise, y), 64, generator=torch.Generator())\n"
    "if __name__ ==",
)


def passes(*loaders):
    return "; ".join(f"validate(model, ordered({loader}))" for loader in loaders)


@pytest.mark.parametrize(
    ("order", "note"),
    [
        (("test_seen", "train", "test_unseen"), "the training samples"),
        (("test_unseen", "train", "test_seen"), "the training samples"),
        (("train", "test_unseen", "test_seen", "train"), "the training samples"),
        (("test_seen", "test_unseen", "test_seen, 60", "test_unseen, 51"), "only a part"),
        (("test_seen, 60", "test_unseen, 51", "test_seen", "test_unseen"), ""),
    ],
)
def test_only_whole_passes_over_the_test_samples_are_compared(cli, script, expected, order, note):
    done = cli(*RUN, script(each_epoch=passes(*order), source=ORDERED))
    scores = pc_plugins.load_scores("out/scores.npz")
    assert scores.logits.sort(0).values.equal(expected.logits.sort(0).values)
    assert note in done.out


def test_a_last_pass_over_a_subset_after_more_training_is_left_out(cli, script, expected):
    more = "model.train()(x); " + passes("test_seen, 60", "test_unseen, 51")
    cli(*RUN, script(more, passes("test_seen", "test_unseen"), source=ORDERED))
    assert pc_plugins.load_scores("out/scores.npz").logits.equal(expected.logits)


def test_training_samples_that_vary_are_known_by_their_number(cli, script, expected):
    each_epoch = passes("train, noise=0.1", "test_unseen", "test_seen")
    augmented = ORDERED.replace("model.train()(x)", "model.train()(x + torch.randn(len(x), 1) * 1e-3)")
    assert "over the training samples" in cli(*RUN, script(each_epoch=each_epoch, source=augmented)).out
    assert pc_plugins.load_scores("out/scores.npz").rows == expected.rows


@pytest.mark.parametrize(
    ("other", "sizes"), [("test_seen, 300, noise=0.1", "450 and 300"), ("test_seen, noise=3", "450 and 450")]
)
def test_sets_that_cannot_be_told_apart_are_refused_at_once(refused, script, other, sizes):
    each_epoch = passes("test_seen", other, "test_unseen")
    assert f"of sizes {sizes}" in refused(*RUN, script("open('ended', 'w')", each_epoch, source=ORDERED))
    assert not Path("ended").exists()


def test_the_adapter_can_say_which_set_to_leave_out(cli, script, expected):
    each_epoch = passes("test_seen", "test_seen, 280, noise=0.1", "test_unseen")
    adapter = "when=lambda at: len(at.evaluator.loader.dataset) != 280"
    assert "were not checked against the script's own" in cli(*RUN, script("", each_epoch, adapter, ORDERED)).out
    assert pc_plugins.load_scores("out/scores.npz").logits.equal(expected.logits)


@pytest.mark.parametrize("monitored", ["test_seen, 60", "test_seen, 70, noise=0.1"], ids=["part", "validation set"])
def test_a_test_at_the_end_replaces_what_was_monitored(cli, script, expected, monitored):
    cli(*RUN, script(passes("test_unseen", "test_seen"), passes(monitored), source=ORDERED))
    assert pc_plugins.load_scores("out/scores.npz").logits.sort(0).values.equal(expected.logits.sort(0).values)
    report = report_in("out")
    assert report["asides"]["script's pick"]["H"] == pytest.approx(report["methods"]["none"]["H"])


@pytest.mark.parametrize(
    "loaders", ["train, test_seen, test_unseen", "ordered(test_seen, 60), ordered(test_unseen, 50)"]
)
def test_a_pass_over_both_groups_is_judged_like_the_others(cli, script, expected, loaders):
    joint = f"validate(model, DataLoader(torch.utils.data.ConcatDataset(x.dataset for x in ({loaders})), 64))"
    assert "Left out: 1" in cli(*RUN, script(joint, passes("test_seen", "test_unseen"), source=ORDERED)).out
    assert pc_plugins.load_scores("out/scores.npz").logits.equal(expected.logits)


@pytest.mark.parametrize("reloads", [1, 2], ids=["once", "for each pass"])
def test_passes_of_different_weights_are_never_put_together(cli, script, reloads):
    load = "model.load_state_dict(Net(attributes, seen).state_dict() | best)"
    ending = [
        "best = {name: 0.5 * weight.detach() for name, weight in model.named_parameters()}",
        load,
        passes("test_unseen"),
        load if reloads == 2 else "",
        passes("test_seen"),
        "torch.save([model(x.dataset.tensors[0])['log_probs'].detach() for x in (test_unseen, test_seen)], 'truth.pt')",
    ]
    cli(*RUN, script("\n".join(ending), passes("test_seen"), source=ORDERED))
    assert torch.allclose(pc_plugins.load_scores("out/scores.npz").logits, torch.cat(torch.load("truth.pt")), atol=1e-4)


def test_an_evaluator_that_counts_samples_is_accepted(cli, script):
    per_sample = ORDERED.replace("(hits / counts).nanmean()", "(hits.sum() / counts.sum())")
    done = cli(*RUN, script(each_epoch=passes("test_seen, 20", "test_unseen, 28"), source=per_sample))
    assert done.status == 0
    assert "not checked" not in done.out


def test_output_into_a_pipe_that_is_not_utf_8(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pc_plugins.save_scores(simulated(names=[f"鳥 {i}" for i in range(12)]), "x.npz")
    shown = process("compare", "x.npz", "--methods=cs,pc", "--markdown=x.md", PYTHONIOENCODING="cp1252")
    piped = process("compare", "x.npz", "--methods=cs", "--json=-", PYTHONIOENCODING="cp1252")
    assert (shown.returncode, piped.returncode) == (0, 0)
    assert "鳥 0" in Path("x.md").read_text(encoding="utf-8")
    assert json.loads(piped.stdout)["class_names"][0] == "鳥 0"


@pytest.mark.parametrize("broken", ["pc_plugins.methods.offsets.OffsetTuner", "pc_plugins.hooks.codec.to_logits"])
def test_a_fault_of_ours_exits_with_3(cli, script, monkeypatch, broken):
    monkeypatch.setattr(broken, None)
    done = cli(*RUN, script())
    assert done.status == 3
    assert "fault in pc-plugins" in done.err
