// Questions to the server, and the few helpers that build elements.

export const $ = (id) => document.getElementById(id);
export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));

// Strings among the children become text, never markup.
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// The reply, which has `error` if the model or the question is at fault.
export async function ask(route, body = {}, signal) {
  const response = await fetch(`/${route}`, { method: "POST", body: JSON.stringify(body), signal });
  return response.ok ? response.json() : { error: `the server refused the question: ${response.statusText}` };
}

const busyLanes = new Set();

function setBusy(elements, busy) {
  for (const element of elements) element.ariaBusy = busy || null;
  busy ? busyLanes.add(elements) : busyLanes.delete(elements);
  $("working").classList.toggle("on", busyLanes.size > 0);
}

// Keeps one part of the page up to date. A new key outdates the work in hand, which gets a moment to
// finish, so that a dragged slider shows results on its way. It is then hung up on, which stops the server's work.
export function lane(...elements) {
  let latest, running, controller, waiting;
  return async (key, work) => {
    key = JSON.stringify(key);
    if (key === latest?.key) return;
    latest = { key, work };
    setBusy(elements, true);
    if (waiting) return;
    waiting = true;
    await Promise.race([running, pause(200)]);
    waiting = false;
    controller?.abort();
    const { signal } = (controller = new AbortController());
    const own = latest;
    running = own.work((route, body) => ask(route, body, signal)).catch((error) => {
      if (!signal.aborted) console.error(error);
    });
    await running;
    if (own === latest) setBusy(elements, false);
  };
}
