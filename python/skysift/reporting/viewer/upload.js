// A served page gets its result from the server, for an image that is dropped anywhere on it or chosen.

const form = byId("upload");
let chosenFile = null;
let request = null;

function setStatus(text, isError = false) {
  Object.assign(byId("status"), { textContent: text, className: isError ? "error" : "" });
}

async function detect(file) {
  if (!file) return;
  chosenFile = file;
  byId("again").hidden = false;
  request?.abort();
  const { signal } = (request = new AbortController());
  setStatus(`Searching ${file.name}\u2026`);
  const options = new URLSearchParams([...new FormData(form)].filter(([, value]) => value !== ""));
  const token = byId("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  try {
    const reply = await fetch(`view?${options}`, { method: "POST", body: file, headers, signal });
    const content = await reply.json();
    if (reply.status === 401) byId("token-field").hidden = false;
    if (!reply.ok) return setStatus(`${file.name}: ${content.detail}`, true);
    showResult({ ...content, title: file.name });
    setStatus("");
  } catch (error) {
    if (!signal.aborted) setStatus(`${file.name}: no answer from the server (${error.message})`, true);
  }
}

form.hidden = false;
byId("facts").textContent = "Find objects in overhead imagery";
form.onsubmit = (event) => {
  event.preventDefault();
  detect(chosenFile);
};
byId("file").onchange = (event) => {
  detect(event.target.files[0]);
  event.target.value = ""; // so that the same file can be chosen again
};
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", kind === "dragover");
    if (kind === "drop") detect(event.dataTransfer.files[0]);
  });
}
