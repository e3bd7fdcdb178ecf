// Keeps a page current while its run or batch goes on.
const SECONDS = 2;
let shown = null;

async function refresh() {
  const main = document.querySelector("main");
  const busy = document.hidden || main.querySelector("form:focus-within") || String(getSelection());
  try {
    const answer = busy ? null : await fetch(location.href);
    const text = answer?.ok ? await answer.text() : shown;
    if (text !== shown) {
      shown = text;
      const fresh = new DOMParser().parseFromString(text, "text/html").querySelector("main");
      for (const open of main.querySelectorAll("details[open][id]")) {
        fresh.querySelector(`#${open.id}`)?.setAttribute("open", "");
      }
      if (!fresh.isEqualNode(main)) main.replaceWith(fresh);
    }
  } catch {
    // The server may come back.
  }
  watch();
}

function watch() {
  if (document.querySelector("main[data-live]")) setTimeout(refresh, SECONDS * 1000);
}

watch();
