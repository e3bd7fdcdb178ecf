"""Triton on a CUDA device: values and times at the real shapes."""

import statistics
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from kernelopt.errors import CandidateError
from kernelopt.gate.backend import Attempt, Backend, CaseTime, left_to_torch
from kernelopt.gate.on_device import DeviceAttempt
from kernelopt.languages.triton import roles
from kernelopt.launch.protocol import WorkerLost
from kernelopt.launch.proxy import begin
from kernelopt.records.execution import TURNS, Assignment, Build
from kernelopt.records.operator import Case, Sample
from kernelopt.records.workers import DeviceRunner, Reference

_TRIAL_TURNS = 2


class OnGpu(Backend):
    evidence = "measured"
    tensor_device = "cuda"
    follower, offline_compiler = roles.FOLLOWER, roles.COMPILER
    checks_empty_tensors = True

    def attempt(self, assignment: Assignment, reference: Reference) -> Attempt:
        return _GpuAttempt(self, assignment, reference)


class _GpuAttempt(DeviceAttempt):
    """Compiles first and takes the device after that, so that other runs can use it meanwhile."""

    _cache = ""
    _precompiled: Callable[[], None] | None = None

    def begin(self, samples: list[Sample]) -> None:
        if not self._cache:
            worker = self.start(roles.PRECOMPILER)
            self._cache = worker.cache()
            distinct = {(sample.case, sample.shapes, sample.shrink): sample for sample in samples}
            self._precompiled = begin(worker.precompile, list(map(self.reference.shapes, distinct.values())))

    @cached_property
    def runner(self) -> DeviceRunner:
        self.reference.precompile()
        # Only the run on the device judges the candidate.
        with suppress(CandidateError, WorkerLost):
            if self._precompiled:
                self._precompiled()
        self.enter_context(self.backend.exclusive())
        self.push(self._give_memory_back)
        return self.start(roles.GPU_RUNNER, cache=self._cache)

    def _give_memory_back(self, kind: type[BaseException] | None, *_: object) -> None:
        # After anything else, such as Ctrl-C, the reference may be in the middle of a call.
        if kind is None or issubclass(kind, CandidateError | WorkerLost):
            self.reference.release()

    def time(self, real: Sample, case: Case, build: Build, baselines: bool) -> CaseTime:
        self.runner.prepare(self.reference.inputs_only(real))
        turns, baseline_turns = [], []
        # In turns, so that a drifting clock or temperature touches all contenders alike.
        for _ in range(TURNS if baselines else _TRIAL_TURNS):
            baseline_turns.append(self.reference.time_baselines(real.case) if baselines else {})
            turns.append(self.runner.time_us())
        has_parts = len(build.launches) + len(build.calls) * baselines > 1
        parts = self.runner.kernel_us() if has_parts else {}
        time_us = statistics.median(turns)
        medians = {
            name: statistics.median(turn[name] for turn in baseline_turns) for name in baseline_turns[0]
        }
        training = {}
        if case.backward and baselines:
            training = {
                "kernel": self.runner.apart(time_us),
                **self.reference.baselines_apart(real.case, medians),
            }
        self.check_as_timed(real)
        profile = [
            f"{time_us:.1f} us ({min(turns):.1f} to {max(turns):.1f} over {len(turns)} turns), "
            f"{case.touched / time_us / 1e3:.0f} GB/s of the bytes that must move"
        ]
        if baselines and "compile" not in medians:
            profile.append("torch.compile fails on this operator, so eager is the only baseline")
        profile += [f"{name}: {us:.1f} us" for name, us in parts.items()]
        if not build.calls:
            return CaseTime(time_us, medians, 1.0, tuple(profile), kernel_us=parts, training=training)
        share = min(sum(parts.values()) / time_us, 1.0) if parts else None
        rest_us = None if share is None or share == 1 else (1 - share) * time_us
        profile += left_to_torch(rest_us, [call.op for call in build.calls])
        return CaseTime(time_us, medians, share, tuple(profile), kernel_us=parts, training=training)
