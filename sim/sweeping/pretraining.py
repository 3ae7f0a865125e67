"""The run that a sweep's `[sweep.pretraining]` table describes. It is made once, and kept in the cache."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

from filelock import FileLock

from fedbeam.caching import code_fingerprint
from fedbeam.files import cache_folder
from sim import naming
from sim.config import Config, Data
from sim.dataset import Dataset
from sim.folder import RunFolder
from sim.job import prepare
from sim.run import run
from sim.settings import PRETRAINED
from sim.sweeping.plan import Plan


def with_pretrained_weights(plan: Plan, load: Callable[[Data], Dataset], *, dry_run: bool, quiet: bool) -> Plan:
    """`plan`, starting from real weights. A dry run trains nothing, and lists the missing run with the others."""
    assert plan.pretraining is not None
    job = prepare(plan.pretraining, load(plan.pretraining.data))
    code = code_fingerprint("**/*.py", "../strategies/**/*.py", "../sim/**/*.py")
    key = hashlib.sha256(repr((naming.identity(job.config), job.inputs, code)).encode()).hexdigest()[:20]
    folder = RunFolder(cache_folder() / "pretrained" / key)
    if not folder.finished:
        stand_ins = [_starting_from(None, config) for config in plan.configs]
        for config in stand_ins:
            train = prepare(config, load(config.data)).dataset.train
            job.dataset.train.site.check_compatible(train.site, "the data of sweep.pretraining", train.origin)
        if dry_run:
            return replace(plan, configs=[job.config, *stand_ins])
        with FileLock(folder.path.with_suffix(".lock")):  # Of two sweeps that start together, the second waits.
            run(settings=job.config.model_dump(exclude_none=True), out=folder.path, resume=True, quiet=quiet)
    return replace(plan, configs=[_starting_from(str(folder.path), config) for config in plan.configs])


def _starting_from(init: str | None, config: Config) -> Config:
    if config.model.init != PRETRAINED:
        return config
    return config.model_copy(update={"model": config.model.model_copy(update={"init": init})})
