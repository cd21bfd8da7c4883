import pickle

import lightning
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import taskscope as ts
from taskscope import neural
from taskscope.neural.training.context import seeded
from taskscope.neural.training.losses import predict
from tests.neural import hub


def by_trainer(folder, callbacks):
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, max_steps=7, learning_rate=0.01, **quiet)
    data = {"train_dataset": hub.sentences(), "data_collator": hub.collator}
    trainer = transformers.Trainer(hub.bert(), arguments, callbacks=callbacks, **data)
    trainer.train()
    return trainer.model


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.bert = hub.bert().train()

    def forward(self, **inputs):
        return self.bert(**inputs)

    def training_step(self, batch):
        return self(**batch).loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def by_lightning(folder, callbacks):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_steps=7, accelerator="cpu", callbacks=callbacks, **quiet)
    trainer.fit(model := Classifier(), hub.loader())
    return model


@pytest.mark.parametrize(
    ("run", "callback", "every", "steps"),
    [
        (by_trainer, neural.RecordingCallback, 3, [0, 3, 6, 7]),
        (by_lightning, neural.LightningRecordingCallback, None, [0, 1, 2, 3, 4, 5, 7]),
    ],
)
def test_a_callback_records_the_run_and_leaves_it_unchanged(run, callback, every, steps, tmp_path):
    data = hub.loader(seed=1)
    recording = callback(ts.Recorder(tmp_path / "run", data, torch.arange(24) % 2), every=every)
    with seeded(0):
        run(tmp_path, [pickle.loads(pickle.dumps(recording))])
    with seeded(0):
        unwatched = run(tmp_path, [])
    recorded = ts.read_run(tmp_path / "run")

    assert recorded.steps.tolist() == steps
    assert_allclose(recorded.probabilities[0], predict(hub.bert(), data).softmax(1), atol=1e-6)
    assert_allclose(recorded.probabilities[-1], predict(unwatched, data).softmax(1), atol=1e-6)


def test_shuffled_inputs_are_refused(tmp_path):
    with pytest.raises(ts.InputError, match="Turn off shuffle"):
        neural.RecordingCallback(ts.Recorder(tmp_path, hub.loader(shuffle=True)))
