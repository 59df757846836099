// The entry point. Each part listens to the store, in the order in which it is created here.
import { fetchSetup } from "./api.js";
import { MaskEditor } from "./brush.js";
import { initializeCommand } from "./command.js";
import { $ } from "./dom.js";
import { initializeDownload } from "./download.js";
import { buildForm, Form } from "./form.js";
import { Library } from "./library.js";
import { getMaskPrefix } from "./masks.js";
import { migrateSettings } from "./migration.js";
import { PoseEditor } from "./pose.js";
import { Preview } from "./preview.js";
import { RequestBuilder } from "./request.js";
import { deleteKeys, Store } from "./store.js";
import { Variants } from "./variants.js";

const setup = await fetchSetup();
const defaults = buildForm(setup);
const store = new Store({ ...defaults, ...setup.example });
const library = new Library(setup, store);
await library.loadUploads();
const builder = new RequestBuilder(setup, library);
const form = new Form(setup, store, library, builder);
new PoseEditor(store, library);
new MaskEditor(store, library);
const preview = new Preview(store, builder);
new Variants(store, library, builder, preview);
initializeCommand(setup, store, builder);

for (const direction of ["undo", "redo"]) {
  $(`#${direction}`).addEventListener("click", () => store.stepHistory(direction));
  store.addListener(() => ($(`#${direction}`).disabled = !store.history[direction].length));
}
addEventListener("keydown", (event) => {
  if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z" || event.target.type === "number") return;
  event.preventDefault();
  store.stepHistory(event.shiftKey ? "redo" : "undo");
});
$("#reset").addEventListener("click", () => {
  const [content, style] = ["photo", "painting"].map((role) => library.getImage(store.values, role));
  store.commitChange({ ...defaults, [`pose/${style.id}`]: null, ...deleteKeys(store.values, getMaskPrefix(content.id)) });
  form.resetFields();
});
// A restarted server may offer other models.
addEventListener("reconnect", async () => {
  setup.models = (await fetchSetup()).models;
  form.renderModels();
  store.notifyListeners();
  preview.retryIfFailed();
});

migrateSettings(store);
initializeDownload(store, library, builder);
document.body.classList.remove("loading");
