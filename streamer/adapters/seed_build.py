"""The I/O of a seed image's build. The cloud-config goes from the SeedImage to the pod, and nowhere else."""

import asyncio

from streamer.adapters.keeper import Keeper
from streamer.adapters.pod_keeping import PodRefused, ensure_pod, read_owner
from streamer.model.conditions import clip
from streamer.modules.channels.messages import (
    BUILD_BLOCKED,
    BuildBlocked,
    BuildPod,
    InvalidSpec,
    RetriggerReset,
)
from streamer.modules.channels.names import SEED_IMAGES
from streamer.modules.channels.pod_specs import build_pod

_LONGEST_WAIT_SECONDS = 300


class BuildPodKeeper(Keeper[BuildPod]):
    intent = BuildPod

    async def keep(self, intent: BuildPod) -> None:
        owner, wait, said = intent.owner, self.options.retry_seconds, None
        ref = SEED_IMAGES.ref(owner.namespace, owner.name)
        while seed := await read_owner(self.kube, SEED_IMAGES, owner, intent.generation):
            try:
                await ensure_pod(self.host, owner, build_pod(seed, intent.job, self.options))
                return
            except InvalidSpec as error:
                self.host.observe(
                    BUILD_BLOCKED, ref, BuildBlocked(intent.job, "InvalidConfiguration", str(error))
                )
                return
            except PodRefused as error:
                blocked = BuildBlocked(intent.job, "PodCreationFailure", clip(str(error), 1024))
            if blocked != said:
                self.host.observe(BUILD_BLOCKED, ref, said := blocked)
            await asyncio.sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT_SECONDS)


class RetriggerKeeper(Keeper[RetriggerReset]):
    intent = RetriggerReset

    async def keep(self, intent: RetriggerReset) -> None:
        owner = intent.owner
        if seed := await read_owner(self.kube, SEED_IMAGES, owner, intent.generation):
            guard = {"resourceVersion": seed["metadata"]["resourceVersion"]}
            patch = {"metadata": guard, "spec": {"retriggerBuild": False}}
            await self.kube.patch(SEED_IMAGES.path(owner.namespace, owner.name), patch)
