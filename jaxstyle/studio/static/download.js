// The full-size result: computing it, saving it, and inspecting it. A reloaded page attaches to its download again.
import { deleteResource, fetchDownload } from "./api.js";
import { $, $$, createRandomId, filterEntries, saveFile } from "./dom.js";
import { getMaskPrefix } from "./masks.js";
import { clearError, showError, showProgress, UserError } from "./status.js";
import { isMaskKey } from "./store.js";

const [pane, image] = [$("#inspector > div"), $("#inspector img")];

async function runDownload(builder, { id, values }) {
  const controller = new AbortController();
  const onUpdate = (status) => showProgress($("#saving"), status);
  $("#saving button").onclick = () => controller.abort();
  $("#download").disabled = $("#saved").hidden = true;
  onUpdate({ message: "Painting the download" });
  try {
    sessionStorage.download = JSON.stringify({ id, values });
    const { name, file, view } = await fetchDownload(id, builder.createRequest(values), controller.signal, onUpdate);
    saveFile(file, name);
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(view);
    $("#saved span").textContent = $("#inspected").textContent = name;
    $("#saved").hidden = false;
  } catch (error) {
    if (!controller.signal.aborted) showError(error);
  }
  sessionStorage.removeItem("download");
  deleteResource(`downloads/${id}`);
  onUpdate(null);
  $("#download").disabled = false;
}

function setInspectorFit(fits) {
  $("#fit").ariaPressed = fits;
  // One pixel of the image to one of the screen.
  image.style.width = fits ? "" : `${image.naturalWidth / devicePixelRatio}px`;
  pane.scrollTo((pane.scrollWidth - pane.clientWidth) / 2, (pane.scrollHeight - pane.clientHeight) / 2);
}

export function initializeDownload(store, library, builder) {
  $("#download").disabled = false;
  $("#download").addEventListener("click", () => {
    const invalidField = $$('[aria-invalid="true"]').find((field) => !field.closest("[hidden]"));
    if (invalidField) return invalidField.focus();
    const maskPrefix = getMaskPrefix(library.getImage(store.values, "photo").id);
    clearError();
    runDownload(builder, { id: createRandomId(), values: filterEntries(store.values, (key) => !isMaskKey(key) || key.startsWith(maskPrefix)) });
  });
  if (sessionStorage.download) runDownload(builder, JSON.parse(sessionStorage.download));
  $("#dismiss").addEventListener("click", () => ($("#saved").hidden = true));
  $("#inspect").addEventListener("click", async () => {
    try {
      await image.decode();
    } catch {
      return showError(new UserError("The browser cannot show a picture this large. It is saved."));
    }
    $("#inspector").showModal();
    setInspectorFit(false);
  });
  $("#fit").addEventListener("click", () => setInspectorFit($("#fit").ariaPressed !== "true"));
  pane.addEventListener("pointermove", ({ pointerType, buttons, movementX, movementY }) => {
    if (pointerType === "mouse" && buttons) pane.scrollBy(-movementX, -movementY);
  });
}
