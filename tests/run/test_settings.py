"""Settings are checked before any work, and nothing in a run's folder chooses code."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import visrec_torch
from visrec_torch import InputError
from visrec_torch.cli import app
from visrec_torch.run.composing import compose_settings
from visrec_torch.run.schema import Schema


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("svm overwrite=maybe", "overwrite must be true or false"),
        ("svm +model.typo=1", "Nothing reads the setting model.typo"),
        ("svm +model.gama=1", "Did you mean model.gamma?"),
        ("svm model.c=1", "Did you mean model.C?"),
        ("svm +sead=1", "Did you mean seed?"),
        ("svm +model.methods.svm.learner.fold=3", "Did you mean model.methods.svm.learner.folds?"),
        ("svm +model.methods.svm.titel=x", "Did you mean model.methods.svm.title?"),
        ("svm +report.results.rank=true", "Did you mean report.results.ranks?"),
        ("svm +data.seeds=1", "Did you mean data.seed?"),
        ("svm +trainer.max_epochs=3", "Nothing reads the setting trainer.max_epochs"),
        ("svm +trainer.precision=16-mixed", "trainer.precision must be 32"),
        ("svm trainer.accelerator=tpu", "trainer.accelerator must be auto or cpu"),
        ("svm model.folds=2.5", "model.folds must be a whole number"),
        ("svm model.folds=1", "model.folds must be at least 2"),
        ("svm model.C=nan", "C must be a positive number"),
        ("svm model.C=true", "C must be a number"),
        ("svm trainer.logger=csv", "trainer.logger must be a section"),
        ("svm +trainer.callbacks=[early]", "trainer.callbacks.0 must be a section"),
        ("svm +trainer.max_time={hour:1}", "Did you mean trainer.max_time.hours?"),
        ("svm +report.extra=1", "report.extra must be a section"),
        ("svm report.results.metric=best", "report.results.metric must be accuracy"),
        ("svm task=detect", "task must be classification or detection"),
        (
            "dpm model._target_=visrec_torch.detection.parts.latent.PartDesign",
            "is now visrec_torch.detection.dpm.config",
        ),
        ("svm seed=-1", "seed must be from 0"),
        ("svm metric=ap", "metric must be accuracy"),
        ("classify model.svm.Cs=[]", "Cs must not be empty"),
        ("classify model.svm.Cs=3", "Cs must be a list"),
        ("classify +model.C=3", "Nothing reads the setting model.C"),
        ("classify model.frame._target_=no.such", "Cannot import no.such"),
        ("hog_detector model.cells=0", "model.cells must be a positive number"),
        ("hog_detector +model.round=2", "Did you mean model.rounds?"),
        ("hog_detector data=folder data.crop=[0,0,1,0.5]", "Nothing reads the setting data.crop"),
        ("gender_svm model.C=3 model.methods.svm_rbf=null", "Nothing reads the setting model.C"),
    ],
)
def test_a_wrong_setting_is_named(words, message):
    with pytest.raises(InputError) as refusal:
        compose_settings("train", f"experiment={words}".split())
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("job", "words"), [("evaluate", "checkpoint=car +model.typo=1"), ("check", "data=voc +typo=1")]
)
def test_the_other_commands_refuse_what_nothing_reads(job, words):
    with pytest.raises(InputError, match="Nothing reads the setting"):
        compose_settings(job, words.split())


@pytest.mark.parametrize(
    ("experiment", "model", "message"),
    [
        ("svm", {"mirror": True}, "takes vectors"),
        ("classify", {"features.patterns.extract.feature.grid": [2]}, "rows and columns"),
        ("classify", {"features.outline.extract.feature.cell": 500}, "outline is empty"),
    ],
)
def test_settings_that_do_not_fit_together_are_named(experiment, model, message, tmp_path):
    with pytest.raises(InputError, match=message):
        visrec_torch.train(experiment, output_dir=tmp_path, model=model)


def test_a_hard_margin_is_a_cost_like_any_other():
    assert compose_settings("train", ["experiment=svm", "model.C=inf"])["model"]["C"] == float("inf")


def users_part(
    quoted: "bool", optional: bool | None, count: int, share: "int", loose: int | str, bare=True, mode=False
):
    pass


def test_users_arguments_take_the_types_that_they_declare():
    given = {"quoted": "no", "optional": "off", "count": "3", "share": 0.5, "loose": "no", "bare": "no", "mode": "auto"}
    section = {"_target_": f"{__name__}.users_part"} | given
    Schema(lambda key: False).check_data(section)
    assert repr([section[name] for name in given]) == "[False, False, 3, 0.5, 'no', False, 'auto']"


def test_words_for_false_are_false():
    words = ["experiment=classify", "overwrite=no", "model.balanced=off", "model.cache=N"]
    settings = compose_settings("train", words)
    learner = settings["model"]["methods"]["surface"]["learner"]
    assert (settings["overwrite"], learner["balanced"], settings["model"]["cache"]) == (False, False, False)


def test_a_variable_may_fall_out_of_use():
    settings = compose_settings("train", ["experiment=gender_svm", "data=lfw", "model.methods.svm_rbf=null"])
    assert settings["model"]["methods"]["svm_rbf"] is None


def test_a_mistyped_tag_of_timms_lists_the_real_ones():
    with pytest.raises(InputError, match=r"no weights 'lvd142' .* vit_small_patch14_dinov2\.lvd142m"):
        visrec_torch.features.Backbone("vit_small_patch14_dinov2.lvd142")


@pytest.mark.parametrize(
    "data",
    [
        {"_target_": "os.mkdir", "path": "{mark}"},
        {"_target_": "visrec_torch._utils.files.write_text", "path": "{mark}", "text": ""},
        {"_target_": "visrec_torch.data.folder.read_folder", "root": {"_target_": "os.mkdir", "path": "{mark}"}},
        "not a section",
    ],
)
def test_a_runs_config_chooses_no_code(data, sample_run, tmp_path):
    run, mark = shutil.copytree(sample_run("svm").output_dir, tmp_path / "run"), tmp_path / "ran"
    (run / "config.yaml").write_text(json.dumps({"data": data}).replace("{mark}", str(mark)))
    result = CliRunner().invoke(app, ["evaluate", f"checkpoint={run}", f"output_dir={tmp_path}/out"])
    assert (result.exit_code, mark.exists()) == (1, False)
    assert "data=KIND" in result.output


def test_a_checkpoint_chooses_no_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    run = shutil.copytree(Path(__file__).parents[1] / "released/0.3.0/stopped_run", tmp_path / "run")
    torch.save({"finished": Payload()}, run / "checkpoint.ckpt", pickle_module=pickle)
    with pytest.raises(InputError, match="from elsewhere"):
        visrec_torch.train("svm", output_dir=run)
    assert not (tmp_path / "ran").exists()


PLUGIN = """
import torch, visrec_torch
from scaling_constants import GAIN

@visrec_torch.register
class Gained(torch.nn.Module):
    def __init__(self, table: str, power: int = 1):
        super().__init__()
        self.table, self.power = table, power

    def forward(self, rows):
        return GAIN * rows
"""
EXPERIMENT = """# @package _global_
defaults: [svm, _self_]
strength: 0.5
model:
  C: 1
  gamma: 1
  folds: 2
  features: {scaled: {extract: {_target_: gained.Gained, table: TABLE, power: "${strength}"}}}
"""


@pytest.mark.parametrize(
    ("changed", "cause"), [("gained.py", "code"), ("scaling_constants.py", "code"), ("table", "file")]
)
def test_a_run_is_known_by_its_plugin_and_its_files(changed, cause, tmp_path, monkeypatch):
    (tmp_path / "experiment").mkdir()
    files = {"gained.py": PLUGIN, "scaling_constants.py": "GAIN = 2", "table": "1 2 3"}
    for name, text in (files | {"experiment/mine.yaml": EXPERIMENT.replace("TABLE", f"{tmp_path}/table")}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    for module in ("gained", "scaling_constants"):
        sys.modules.pop(module, None)
    options = {"config_dir": tmp_path, "output_dir": tmp_path / "run"}
    assert visrec_torch.train("mine", **options).metrics == visrec_torch.train("mine", **options).metrics
    (tmp_path / changed).write_text(files[changed] + "\nGAIN = 3")
    with pytest.raises(InputError, match=f"{cause} differs"):
        visrec_torch.train("mine", **options)
