"""Cancellable jobs on worker threads, and their progress as an HTTP response."""

import asyncio
import json
import queue
import threading
import traceback
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future

import numpy as np
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from jaxstyle.errors import InputError
from jaxstyle.studio.errors import format_user_message
from jaxstyle.studio.images import encode_data_url

_UPDATE_INTERVAL_SECONDS = 0.25  # each repaint takes CPU time from the job, if the browser is on the same machine


class JobCancelledError(Exception):
    pass


class Job[Result]:
    """A task and its status. Once `cancelled` is set, the task's next status update raises `JobCancelledError`."""

    def __init__(self, task: Callable[[Job[Result]], Result]) -> None:
        self._task = task
        self.future: Future[Result] = Future()
        self.status: dict[str, str | float | np.ndarray] = {"message": "Warming up"}
        self.cancelled = False
        self.listener_count = 0

    def update_status(self, **status: str | float | np.ndarray) -> None:
        """Sets any of `message`, `progress` and `image`."""
        if self.cancelled:
            raise JobCancelledError
        self.status = self.status | status

    def set_progress(self, done: int, total: int) -> None:
        self.update_status(progress=done / total)

    def cancel_if_unobserved(self) -> None:
        self.cancelled |= not self.listener_count

    def run_task(self) -> None:
        if self.future.set_running_or_notify_cancel():
            try:
                self.update_status()
                self.future.set_result(self._task(self))
            except Exception as error:
                self.future.set_exception(error)


class Worker:
    """Runs jobs in order, one at a time. Its thread is a daemon, so that Ctrl-C does not wait for a compilation."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        threading.Thread(target=self._run_jobs, daemon=True).start()

    def _run_jobs(self) -> None:
        while True:
            self._queue.get()()

    def submit_task[Result](self, task: Callable[[Job[Result]], Result]) -> Job[Result]:
        job = Job(task)
        self._queue.put(job.run_task)
        return job


class JobResponse[Result](StreamingResponse):
    """Streams a JSON line for each change of status, then one with the result or the error.

    The job is cancelled, and released, `grace_seconds` after its last listener has disconnected.
    """

    def __init__(
        self,
        job: Job[Result],
        stopping: threading.Event,
        serialize: Callable[[Result], object] = lambda result: result,
        grace_seconds: float = 0,
    ) -> None:
        lines = (json.dumps(update, default=encode_data_url) + "\n" async for update in self._stream_updates())
        super().__init__(lines, media_type="application/x-ndjson")
        self._job, self._stopping, self._serialize, self._grace_seconds = job, stopping, serialize, grace_seconds

    async def _stream_updates(self) -> AsyncIterator[object]:
        future, sent = asyncio.wrap_future(self._job.future), dict[str, object]()
        future.add_done_callback(asyncio.Future.exception)  # or asyncio logs the cancellation that nobody retrieves
        while not (await asyncio.wait([future], timeout=_UPDATE_INTERVAL_SECONDS))[0]:
            if self._stopping.is_set():
                return  # without a result, which tells the page that the server has stopped
            if changes := {name: value for name, value in self._job.status.items() if value is not sent.get(name)}:
                sent |= changes
                yield changes
        if error := future.exception():
            if not isinstance(error, InputError | JobCancelledError):
                traceback.print_exception(error)
            yield {"error": format_user_message(error)}
        else:
            yield {"result": self._serialize(future.result())}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._job.listener_count += 1
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._job.listener_count -= 1
            asyncio.get_running_loop().call_later(self._grace_seconds, self._job.cancel_if_unobserved)
            del self._job, self.body_iterator  # a reference cycle would keep the result until the next collection
