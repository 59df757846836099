// The command that writes the same file as Download. It is built here, so that it needs no server.
import { $, createElement, isEqual, saveFile } from "./dom.js";

const formatFlag = (name) => `--${name.replaceAll("_", "-")}`;
const quoteArgument = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

function formatCommand({ images, names, options }, model, schemas) {
  const paths = Object.entries(names).map(([field, name]) => [field, images[field].path ?? name.replace(/^-/, "./-")]);
  const isDefault = (name, value) => isEqual(value, name === "quality" ? "good" : schemas[name].default);
  const entries = [...paths, ...Object.entries(model.arguments), ...Object.entries(options).filter(([name, value]) => !isDefault(name, value))];
  const words = entries.flatMap(([name, value]) => (value === true ? formatFlag(name) : [formatFlag(name), value].flat()));
  return ["jaxstyle", ...words].map(String).map(quoteArgument).join(" ");
}

export function initializeCommand(setup, store, builder) {
  store.addListener((values) => {
    const request = builder.createRequest(values);
    $("#command").textContent = formatCommand(request, builder.getModel(values), setup.options);
    const buttons = Object.entries(request.names).filter(([field]) => !request.images[field].path).map(([field, name]) =>
      createElement("button", { className: "file", textContent: name, title: "Save a copy", onclick: async () => saveFile(await request.images[field].blob, name) }));
    $("#command-files").replaceChildren("Run it in a folder that holds these; click one to save it: ", ...buttons);
    $("#command-files").hidden = !buttons.length;
  });
  // A copied selection would lose a name's no-break spaces.
  $("#command").addEventListener("copy", (event) => {
    event.preventDefault();
    event.clipboardData.setData("text/plain", $("#command").textContent);
  });
  $("#copy").addEventListener("click", () => {
    getSelection().selectAllChildren($("#command"));
    // Not `navigator.clipboard`, which a page served over plain HTTP to another device does not have.
    $("#copy").textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => ($("#copy").textContent = "Copy"), 1500);
  });
}
