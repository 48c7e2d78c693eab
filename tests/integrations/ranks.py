"""Programs that torchrun starts on several ranks. Each leaves what it found in a file for its rank."""

import json
import os
import subprocess
import sys
import warnings
from itertools import islice
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from tfdata import Pipeline, TFDataError, TFDataWarning
from tfdata.integrations.torch import IterableDataset

ROOT = Path(__file__).parents[2]
# Frozen, the modules are not walked by the collector, which in a fork would copy them.
TORCHRUN = """
import gc
gc.disable()
import {}
gc.freeze()
gc.enable()
torch.distributed.run.main()
"""


def on_ranks(ranks, program, *arguments, sharing=None):
    """What `program` returned on each. They meet in a file and talk over loopback, so no port is open.

    With `sharing`, torchrun imports those modules once and forks the ranks. Without, each starts afresh, and
    has a hash seed of its own.
    """
    for leftover in [*Path().glob("meeting*"), *Path().glob("result*")]:
        leftover.unlink()
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={Path.cwd()}/meeting", "--rdzv-conf=store_type=file"]
    options = [f"--nproc-per-node={ranks}", *meeting, "--local-addr=127.0.0.1"]
    options += ["--start-method=fork", "--run-path"] if sharing else []
    torchrun = TORCHRUN.format(", ".join(["torch.distributed.run", *(sharing or ())]))
    command = [sys.executable, "-c", torchrun, *options, __file__, program.__name__, json.dumps(arguments)]
    variables = {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",  # torchrun sets it too late for a fork.
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "PYTHONPATH": str(ROOT),
    }
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr[-6000:]
    return [json.loads(Path(f"result{rank}").read_text()) for rank in range(ranks)]


def numbers(count=64):
    return Pipeline.from_samples([{"id": n} for n in range(count)])


def mixed_images():
    from tfdata import image

    shapes = Pipeline.from_tar(ROOT / "testdata/shapes.tar").transform(image.Decode(key="jpg"))
    kinds = [shapes.take(15), shapes.skip(15).transform(image.Flip(vertical=1.0))]
    return (
        Pipeline.mix([each.shuffle(8).repeat() for each in kinds], [0.7, 0.3])
        .transform(image.RandomResizedCrop(8), image.Flip(horizontal=0.5))
        .map(lambda sample: {"image": sample["image"], "label": int(sample["cls"])})
        .batch(12)
    )


def small_model():
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(192, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3)
    )
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def take_a_step(model, optimizer, batch):
    optimizer.zero_grad()
    scores = model(torch.as_tensor(batch["image"]) / 255)
    torch.nn.functional.cross_entropy(scores, torch.as_tensor(batch["label"])).backward()
    optimizer.step()


def training(steps, stop_after):
    """From the checkpoint, if there is one. Only rank 0 saves."""
    (model, optimizer), dataset = (
        small_model(),
        IterableDataset(mixed_images(), seed=7, distribute=True, steps=steps),
    )
    parts = {"model": model, "optimizer": optimizer, "data": dataset}
    for name, state in (torch.load("checkpoint") if Path("checkpoint").exists() else {}).items():
        parts[name].load_state_dict(state)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for batch in islice(DataLoader(dataset, batch_size=None), stop_after):
        take_a_step(parallel, optimizer, batch)
    if not torch.distributed.get_rank():
        torch.save({name: part.state_dict() for name, part in parts.items()}, "checkpoint")
    return dataset.state_dict()


def with_accelerate():
    from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches

    def epochs(loader):
        return [[n for batch in loader for n in batch["id"].tolist()] for _ in range(2)]

    def prepared(dataset, configuration=None, **options):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**configuration or {}))
        loader = accelerator.prepare(DataLoader(dataset, **options))
        return len(loader), epochs(loader)

    rank = torch.distributed.get_rank()
    records, batches = numbers().shuffle(), numbers().shuffle().batch(4)
    found = {
        "batches": prepared(IterableDataset(batches), batch_size=None),
        "records": prepared(IterableDataset(records), batch_size=4),
        "workers": prepared(IterableDataset(records), batch_size=4, num_workers=2, persistent_workers=True),
        "spawned": prepared(
            IterableDataset(records),
            batch_size=4,
            num_workers=1,
            multiprocessing_context="spawn",
            persistent_workers=True,
        ),
        "not dispatched": prepared(IterableDataset(records), {"dispatch_batches": False}, batch_size=4),
        "split": prepared(IterableDataset(records), {"split_batches": True}, batch_size=8),
    }
    dataset = IterableDataset(numbers().batch(4))
    found["not prepared"] = len(dataset), epochs(DataLoader(dataset, batch_size=None))
    skipping = skip_first_batches(DataLoader(dataset, batch_size=None), 0)
    assert epochs(skipping) == found["not prepared"][1]
    with pytest.warns(TFDataWarning, match="whole batches"):
        prepared(IterableDataset(batches, distribute=True), batch_size=None)
    with pytest.raises(TFDataError, match=r"leave this loader out of accelerator\.prepare"):
        prepared(IterableDataset(records, rank=rank, world_size=2), batch_size=4)
    return found


def with_trainer():
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, id):
            seen.extend(id.tolist())
            return {"loss": super().forward(id[:, None].float()).mean()}

    found = []
    for checkpoint in (None, "trainer/checkpoint-11"):
        seen = []
        options = {"per_device_train_batch_size": 4, "num_train_epochs": 2, "save_steps": 11, "use_cpu": True}
        arguments = TrainingArguments("trainer", report_to=[], disable_tqdm=True, **options)
        Trainer(Model(1, 1), arguments, train_dataset=IterableDataset(numbers().shuffle())).train(checkpoint)
        torch.distributed.barrier()
        found.append(seen)
    return found


def with_lightning():
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint
    from torchdata.stateful_dataloader import StatefulDataLoader

    class Module(lightning.LightningModule):
        def __init__(self, make_loader):
            super().__init__()
            self.layer, self.seen, self.make_loader = torch.nn.Linear(1, 1), [], make_loader

        def train_dataloader(self):
            return self.make_loader()

        def val_dataloader(self):
            return DataLoader([0.0, 0.0])

        def validation_step(self, batch):
            pass

        def training_step(self, batch):
            self.seen.append(batch["id"].tolist())
            return self.layer(batch["id"][:, None].float()).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    def fitted(make_loader, folder, checkpoint, options=None):
        savers = [
            ModelCheckpoint(
                folder, "step{step}", save_top_k=-1, every_n_train_steps=2, auto_insert_metric_name=False
            ),
            ModelCheckpoint(folder, "end{step}", save_top_k=-1, auto_insert_metric_name=False),
        ]
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        saving = {"enable_checkpointing": False} if checkpoint else {"callbacks": savers}
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, strategy="ddp", **quiet | saving | (options or {"max_epochs": 3})
        )
        trainer.fit(module := Module(make_loader), ckpt_path=checkpoint and f"{folder}/{checkpoint}.ckpt")
        return module.seen

    def stateful(pipeline, loading=None, **options):
        return lambda: StatefulDataLoader(
            IterableDataset(pipeline, **options), **{"batch_size": None} | (loading or {})
        )

    records, everywhere = numbers(32).shuffle(), ["step2", "step4", "end4", "step6", "end8"]
    unsized = numbers(64).shuffle().filter(lambda sample: sample["id"] % 2)
    cases = {
        "sharded": (stateful(records.batch(4)), everywhere),
        "distributed": (stateful(records.batch(8), distribute=True), everywhere),
        "with workers": (stateful(records.batch(8), {"num_workers": 2}, distribute=True), ["step2", "end4"]),
        "with no length": (stateful(unsized.batch(8), distribute=True), everywhere),
        "batched by the loader": (
            stateful(numbers(32).shuffle().filter(bool), {"batch_size": 4}, even=False),
            everywhere,
        ),
        "by steps": (stateful(unsized.repeat().batch(4), steps=4), everywhere),
        "with no state": (
            lambda: DataLoader(IterableDataset(records.batch(4)), batch_size=None),
            ["step4", "end8"],
        ),
    }
    cases["until a step"] = *cases["sharded"], {"max_steps": 12}
    cases["validated within"] = *cases["sharded"], {"max_epochs": 3, "val_check_interval": 2}
    reloading = {"reload_dataloaders_every_n_epochs": 1}
    cases["reloaded"] = *cases["sharded"], {"max_epochs": 3} | reloading
    cases["reloaded until a step"] = *cases["sharded"], {"max_steps": 12} | reloading
    persistent = {"num_workers": 5, "persistent_workers": True}
    cases["with an idle worker"] = stateful(records.batch(8), persistent, distribute=True), ["step2", "end4"]
    three = stateful(unsized.repeat().batch(4), {"num_workers": 3, "persistent_workers": True}, steps=4)
    cases["by steps, sharded, with workers"] = three, ["step2", "step4"]
    losing = stateful(unsized.batch(8), {"num_workers": 1}, distribute=True)
    fitted(losing, "losing", None, {"max_epochs": 1})
    with warnings.catch_warnings(), open(f"warned{os.environ['RANK']}", "w+", buffering=1) as log:
        warnings.simplefilter("always", TFDataWarning)
        warnings.showwarning = lambda message, *_: print(message, file=log)  # It comes from a worker.
        fitted(losing, "losing", "step2")
        assert "one batch ahead" in Path(log.name).read_text()
    return {
        name: (
            fitted(make, name, None, *options),
            {each: fitted(make, name, each, *options) for each in checkpoints},
        )
        for name, (make, checkpoints, *options) in cases.items()
    }


if __name__ == "__main__":
    warnings.simplefilter("error", TFDataWarning)
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group(
        "gloo", f"file://{Path.cwd()}/meeting-ranks", rank=rank, world_size=ranks
    )
    Path(f"result{rank}").write_text(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
