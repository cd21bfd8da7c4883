import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, SubsetRandomSampler

from taskscope import neural
from taskscope.neural.training.reading import as_rows
from tests.neural.hub import Stream


class Noisy(Dataset):
    """The second feature is drawn afresh on every read, as augmentation is."""

    def __len__(self):
        return 16

    def __getitem__(self, row):
        return torch.tensor([row, float(torch.rand(()))]), row % 2


class Watching(nn.Linear):
    def __init__(self, seen):
        super().__init__(2, 2)
        self.note = lambda rows: seen.extend(map(tuple, rows.tolist()))

    def forward(self, inputs):
        if torch.is_grad_enabled():
            self.note(inputs)
        return super().forward(inputs)


@pytest.mark.parametrize(
    "run",
    [
        lambda data, net: neural.train_shared(data, trunk=net, epochs=2),
        lambda data, net: neural.ModelZoo(net, epochs=4).add_task("a", data),
        lambda data, net: neural.fine_tune(net, data, pull=1, epochs=2),
        lambda data, net: neural.fit_few_shot(data, trunk=net, epochs=4),
        lambda data, net: neural.pretrain_backbone(data, model=net, mixup=0, epochs=4),
        lambda data, net: neural.deep_reference_prior(data, model=nn.Sequential(net), steps=2),
        lambda data, net: neural.free_energy(
            data,
            model=neural.Representation(net, nn.Linear(1, 2), nn.Linear(1, 2)),
            distortion_weights=1,
            classification_weights=1,
            steps=5,
            probe_steps=0,
        ),
    ],
)
def test_every_pass_draws_the_augmentation_again(run):
    seen = []
    run(DataLoader(Noisy(), 4, shuffle=True), Watching(seen))

    assert len(set(seen)) > 3 * 16


def test_a_stream_is_read_as_it_is_needed():
    source, seen = Stream([(torch.tensor([k, 1.0]), k % 2) for k in range(1000)]), []
    network = neural.train_shared(
        Noisy(), [DataLoader(source, 10)], trunk=Watching(seen), steps=6, batch_size=5
    )

    assert network.rows["source 1"] == 1000
    assert source.read == 1000 + 30  # one pass for the labels
    assert sorted(row for row, mark in seen if mark == 1) == list(range(30))


def test_the_rows_of_a_loader_are_those_of_its_sampler_and_its_workers_read_them():
    class Marked(Noisy):
        def __getitem__(self, row):
            return torch.tensor([row, torch.utils.data.get_worker_info() is not None]), 0

    options = {"num_workers": 1, "multiprocessing_context": "fork"}
    rows = as_rows(DataLoader(Marked(), 2, sampler=SubsetRandomSampler([3, 5, 8]), **options), "")
    read = np.concatenate([inputs for inputs, _ in rows.batches()])

    assert sorted(read.tolist()) == [[3, 1], [5, 1], [8, 1]]


def test_a_run_on_an_augmented_loader_resumes(tmp_path):
    def run():
        return neural.train_shared(DataLoader(Noisy(), 4), epochs=2, checkpoint=tmp_path / "run")

    assert run().train_loss == run().train_loss
