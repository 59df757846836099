// Requests to the server. It only caches images: the page uploads again whichever one it lacks.
import { createRandomId } from "./dom.js";
import { clearError, showError, UserError } from "./status.js";

const BASE_URL = `page/${(localStorage.owner ??= createRandomId())}`;
const POLL_INTERVAL_MS = 500;

class ConnectionError extends UserError {}

function throwConnectionError() {
  throw new ConnectionError("The studio is not answering. Start it again, and this page carries on.");
}

async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(throwConnectionError);
  if (response.ok) return response;
  if (response.status === 401) throw new ConnectionError("The studio has a new address. Open the one that it printed; your work is kept.");
  const { error, field } = await response.json().catch(throwConnectionError);
  throw Object.assign(new UserError(error), { missingField: response.status === 409 && field });
}

/** Reads a response of JSON lines: any status updates, and then the result or an error. */
async function fetchResult(url, options, onUpdate) {
  const reader = (await sendRequest(url, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let buffer = "", isDone = false; !isDone; ) {
    const { value = "\n", done } = await reader.read().catch(throwConnectionError);
    options?.signal?.throwIfAborted();
    const lines = (buffer + value).split("\n");
    [buffer, isDone] = [lines.pop(), done];
    for (const update of lines.filter(Boolean).map((line) => JSON.parse(line))) {
      if (update.error) throw new UserError(update.error);
      if (update.result) return update.result;
      onUpdate?.(update);
    }
  }
  throwConnectionError();
}

let reconnection = null;

async function waitForServer(error) {
  while (error) {
    showError(error, "server");
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    error = await sendRequest("api/v1/health").then(() => null, (next) => next);
  }
  reconnection = null;
  clearError("server");
  dispatchEvent(new Event("reconnect"));
}

/** Runs `attempt`, and runs it again whenever it failed because the server was down. */
async function retryUntilConnected(attempt, signal) {
  const aborted = new Promise((resolve) => signal?.addEventListener("abort", resolve));
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (signal?.aborted || !(error instanceof ConnectionError)) throw error;
      await Promise.race([aborted, (reconnection ??= waitForServer(error))]);
    }
  }
}

export const fetchSetup = () => retryUntilConnected(() => fetchResult("page/setup"));

const pendingUploads = {};

/** Returns the server's description of the image. Concurrent calls share one upload. */
export function uploadImage({ id, name, blob }) {
  const url = `${BASE_URL}/images/${id}?${new URLSearchParams({ name })}`;
  const attempt = async () => fetchResult(url, { method: "PUT", body: await blob });
  return (pendingUploads[id] ??= retryUntilConnected(attempt).finally(() => delete pendingUploads[id]));
}

// A server that is down holds nothing to delete.
export const deleteResource = (path) => fetch(`${BASE_URL}/${path}`, { method: "DELETE" }).catch(() => null);

export const serializeRequest = (request) => JSON.stringify(request, (_, value) => value?.id ?? value);

async function runJob(path, request, signal, onUpdate) {
  for (const uploaded = new Set(); ; ) {
    try {
      return await fetchResult(`${BASE_URL}/${path}`, { method: "POST", body: serializeRequest(request), signal }, onUpdate);
    } catch (error) {
      if (!error.missingField || uploaded.has(error.missingField)) throw error;
      uploaded.add(error.missingField);
      await uploadImage(request.images[error.missingField]);
    }
  }
}

/** `stage` is "draft" or "refinement". Aborting `signal` cancels the server's job. */
export const fetchPreview = (stage, request, signal, onUpdate) => retryUntilConnected(() => runJob(stage, request, signal, onUpdate), signal);

/** Starts the download with this `id`, or attaches to it. `view` is the file in a format that browsers display. */
export function fetchDownload(id, request, signal, onUpdate) {
  const fetchPart = async (part) => (await sendRequest(`${BASE_URL}/downloads/${id}/${part}`, { signal })).blob().catch(throwConnectionError);
  return retryUntilConnected(async () => {
    const { name, hasView } = await runJob(`downloads/${id}`, request, signal, onUpdate);
    const file = await fetchPart("file");
    return { name, file, view: hasView ? await fetchPart("view") : file };
  }, signal);
}
