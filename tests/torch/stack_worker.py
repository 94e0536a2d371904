"""The ranks of test_pipeline_choices.py. Each writes its results into the folder of the plans."""

import shutil
import sys
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from netfold.errors import NetfoldError
from netfold.mapper.capture import matching
from netfold.torch.pipeline import Pipeline, buckets, checkpoints, state
from tests.mapper.models import Stack, stack, tangle_loss

folder = Path(sys.argv[1])
batches = torch.load(folder / "batches.pt")
state.BUCKET_BYTES = 1000  # a bucket for each layer
exports, export = {}, matching.ExportRecipe.export


def export_once(recipe, model):
    """Exporting takes far longer than training, and `Pipeline` takes its tensors from the model."""
    key = recipe.dtype, model.training
    return exports.get(key) or exports.setdefault(key, export(recipe, model))


def refusal(action):
    try:
        action()
    except NetfoldError as error:
        return str(error)


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


def start(name, model=None, **options):
    pipeline = Pipeline(model or stack()[0], folder / f"{name}.json", tangle_loss, **options)
    return pipeline, torch.optim.AdamW(pipeline.parameters(), lr=0.01)


def train(pipeline, optimizer, some_batches):
    losses = []
    for tokens in some_batches:
        losses.append(pipeline.step(tokens, target=tokens))
        optimizer.step()
    return losses


def one_step(name):
    (pipeline, optimizer), kept, sums = start(name), [], []

    def note_sum(real):
        return lambda bucket: sums.append(torch._C._current_graph_task_id() >= 0) or real(bucket)

    with (
        torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.nbytes) or t, lambda t: t),
        patch.object(buckets.Bucket, "start_sum", note_sum(buckets.Bucket.start_sum)),
    ):
        loss = pipeline.step(batches[0], target=batches[0])
    parameters = dict(pipeline.module.named_parameters())
    result = {
        "gradients": {key: whole(p.grad) for key, p in parameters.items() if p.grad is not None},
        "elements": sum(getattr(p, "_local_tensor", p).numel() for p in parameters.values()),
        "kept_bytes": sum(kept),
        "sums_in_backward": sum(sums),
    }
    optimizer.step()
    result["eval"] = pipeline.evaluate(batches[1][:8], target=batches[1][:8])
    return result | {"losses": [loss, *train(pipeline, optimizer, batches[1:2])]}


def on_meta():
    with torch.device("meta"):
        return Stack()


def save_and_resume():
    pipeline, optimizer = start("v-sharded")
    losses = train(pipeline, optimizer, batches[:1])
    pipeline.save(folder / "run", optimizer)
    losses += train(pipeline, optimizer, batches[1:2])
    pipeline.save(folder / "run", optimizer, extra={"step": 2})
    with patch.object(checkpoints, "_replace"):  # as if it crashed before its last step
        train(pipeline, optimizer, batches[:1])
        pipeline.save(folder / "run", optimizer)
        pipeline.save(folder / "never-whole", optimizer)
    results = {}
    for name in ("fsdp", "interleaved"):
        pipeline, optimizer = start(name, on_meta())
        optimizer.param_groups[0]["lr"] = 9
        extra = pipeline.load(folder / "run", optimizer)
        results[name] = extra, losses + train(pipeline, optimizer, batches[2:])
    if dist.get_rank() == 0:
        shutil.copytree(folder / "run", folder / "cut")
        (file := folder / "cut" / "__1_0.distcp").write_bytes(file.read_bytes()[:-9])
    dist.barrier()
    results["refusals"] = {
        name: refusal(lambda name=name: pipeline.load(folder / name))
        for name in ("cut", "never-whole", "other", "absent")
    }
    other = torch.optim.SGD(pipeline.parameters(), momentum=0.9)
    results["refusals"]["optimizer"] = refusal(lambda: pipeline.load(folder / "run", other))
    results["refusals"]["overwrite"] = refusal(lambda: pipeline.save(folder))
    return results


def built_from_meta():
    made, unset_like = [], sys.modules["netfold.torch.pipeline.initialization"]._unset_like
    target = "netfold.torch.pipeline.initialization._unset_like"
    with patch(target, lambda tensor: made.append(tensor.numel()) or unset_like(tensor)):
        pipeline, optimizer = start("interleaved", model := on_meta())
    return {
        "made": sum(made),
        "held": sum(parameter.numel() for parameter in pipeline.parameters()),
        "is_left_on_meta": all(parameter.is_meta for parameter in model.parameters()),
        "losses": train(pipeline, optimizer, [batches[0]] * 3),
        "refusal": refusal(lambda: start("interleaved", on_meta(), initialize=lambda _: None)),
    }


def run_rank(rank):
    dist.init_process_group("netfold", f"file://{folder}/store", rank=rank, world_size=4)
    results = {name: one_step(name) for name in sys.argv[2:]}
    results |= {"resumed": save_and_resume(), "meta": built_from_meta()}
    times = start("recomputed")[0].measure(batches[0], target=batches[0], steps=1)
    times.save(folder / f"times{rank}.json")
    torch.save(results, folder / f"rank{rank}.pt")
    dist.destroy_process_group()


matching.ExportRecipe.export = export_once
for recipe_dtype in (None, torch.bfloat16):
    for mode in (True, False):
        inputs = [matching.ModelInput(shape=(2, 6), dtype="int64")]
        export_once(matching.ExportRecipe(inputs, "cpu", recipe_dtype), Stack().train(mode))
torch.multiprocessing.start_processes(run_rank, nprocs=4, start_method="fork")
