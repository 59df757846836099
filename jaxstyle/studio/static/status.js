// The status area below the result: progress chips and error messages.
import { $ } from "./dom.js";

/** An error whose message is written for the user. The text of any other error goes to the console only. */
export class UserError extends Error {}

/** Updates a chip. A null `status` hides it. */
export function showProgress(chip, status) {
  chip.hidden = !status;
  if (status?.message) $("span", chip).textContent = status.message;
  const bar = $("progress", chip);
  bar.hidden = Boolean(status?.paused);
  if (status?.progress !== undefined) bar.value = status.progress;
  else if (!status || status.message) bar.removeAttribute("value");
}

const messages = new Map();

function renderErrors() {
  $("#notice span").textContent = [...new Set(messages.values())].join(" ");
  $("#notice").hidden = !messages.size;
}

/** `source` is "server", "preview" or "storage", which last while their cause does, or else the user's last action. */
export function showError(error, source = "action") {
  if (!(error instanceof UserError)) console.error(error);
  messages.set(source, error instanceof UserError ? error.message : "Something went wrong on this page. Reload it: your work is kept.");
  renderErrors();
}

export function clearError(source = "action") {
  if (messages.delete(source)) renderErrors();
}

$("#notice button").addEventListener("click", () => {
  messages.clear();
  renderErrors();
});
