import os
import subprocess
import sys
from functools import partial

from ppal.errors import PpalError
from ppal.loop.workers import Job, Workers, environments


def test_workers_take_the_gpus_in_turn_and_share_the_threads(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert [one["CUDA_VISIBLE_DEVICES"] for one in environments(5, 2, 16)] == list("01010")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6, GPU-ab")
    assert [one["CUDA_VISIBLE_DEVICES"] for one in environments(3, 2, 16)] == ["6", "GPU-ab", "6"]
    assert "CUDA_VISIBLE_DEVICES" not in environments(2, 1, 16)[0]
    with Workers(environments(2, 0, 7)) as workers:
        ((_, threads),) = workers.run([Job(partial(eval, "__import__('cv2').getNumThreads()"))])
    assert threads == 3 and environments(4, 0, 2)[0]["OMP_NUM_THREADS"] == "1"


def test_a_waiting_job_holds_up_no_other_and_workers_are_kept(tmp_path):
    flag = tmp_path / "flag"
    first = Job(partial(exec, f"import os, time\nwhile not os.path.exists({str(flag)!r}): time.sleep(0.01)"))
    follower, free = Job(os.getpid, after=first), Job(os.getpid)
    more = [Job(os.getpid, after=first) for _ in range(4)]
    with Workers([{}, {}]) as workers:
        ended = workers.run([first, follower, free, *more])
        assert next(ended)[0] is free
        flag.touch()
        assert next(ended)[0] is first
        pids = {pid for _, pid in ended}
    assert len(pids) == 2 and os.getpid() not in pids


def test_an_error_a_crash_and_a_print_lose_no_other_job():
    crash = Job(partial(os._exit, 9))
    jobs = [Job(partial(int, "x")), crash, Job(partial(print, "noise", flush=True)), Job(partial(int, "7"), crash)]
    with Workers([{}]) as workers:
        error, crashed, *rest = (result for _, result in workers.run(jobs))
    assert isinstance(error, PpalError) and "ValueError" in str(error) and "status 9" in str(crashed)
    assert rest == [None, 7]


def test_a_busy_worker_ends_with_its_killed_parent():
    job = "import sys, time; print('busy', file=sys.stderr, flush=True); time.sleep(600)"
    script = "from functools import partial; from ppal.loop.workers import *; "
    script += f"list(Workers([{{}}]).run([Job(partial(exec, {job!r}))]))"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True) as parent:
        assert parent.stderr.readline() == "busy\n"
        parent.kill()
        parent.communicate(timeout=60)  # the pipe closes only when the worker, which shares it, has ended too
