// The browser's half of tab.py: it remembers which tab this is, keeps one history entry for each thing that the user
// did, and lets typed text reach the server before a click that depends on it.

const STORED = "seqviz-tab";
const WHEEL_PAUSE_MS = 1500;
const LONGEST_WAIT_MS = 20000;
const LONGEST_ARRIVAL_MS = 4000;
const NEEDS_TYPED_TEXT = "[data-testid=stPageLink] a, [data-testid=stDownloadButton] button";

const isRunning = () => document.querySelector(".stApp").dataset.testScriptState !== "notRunning";
const listen = (type, listener) => window.addEventListener(type, listener, { capture: true });

// Streamlit adds an entry for a change of page, another for that page's address, and one for each step of a zoom.
function keepOneEntryForEachAction() {
  let acted = false;
  let lastWheel = -Infinity;
  for (const type of ["pointerdown", "keydown", "input", "change", "drop"]) listen(type, () => (acted = true));
  listen("popstate", () => (acted = false));
  listen("wheel", ({ timeStamp }) => {
    acted ||= timeStamp - lastWheel > WHEEL_PAUSE_MS;
    lastWheel = timeStamp;
  });
  const push = history.pushState.bind(history);
  history.pushState = (state, title, url) => {
    const isComplete = new URLSearchParams(location.search).has("v");
    if (acted && isComplete) push(state, title, url);
    else history.replaceState(state, title, url);
    acted = false;
  };
}

// A change of page discards the values that are on their way, and a download is made from the run before them.
function applyTypedTextFirst() {
  let typing = null; // the field whose text has not been sent yet
  let applied = null; // while sent text is on its way, a promise that it has arrived

  // Starts a wait that ends once the script has run with the typed text, and has then been idle for a moment.
  function sent() {
    typing = null;
    const start = performance.now();
    const wait = new Promise((resolve) => {
      let hasRun = false;
      let idleSince = start;
      const timer = setInterval(() => {
        const now = performance.now();
        if (isRunning()) {
          hasRun = true;
          idleSince = now;
        }
        // Text that was typed back to what it was starts no run.
        if (now - idleSince < (hasRun ? 100 : 700) && now - start < LONGEST_WAIT_MS) return;
        clearInterval(timer);
        if (applied === wait) applied = null;
        resolve();
      }, 15);
    });
    applied = wait;
  }

  listen("input", ({ target }) => {
    if (target.closest("[data-testid=stTextInput], [data-testid=stTextArea], [data-testid=stNumberInput]")) typing = target;
  });
  listen("focusout", ({ target }) => target === typing && sent());
  listen("keydown", ({ target, key, ctrlKey, metaKey }) => {
    if (target === typing && key === "Enter" && (ctrlKey || metaKey || target.tagName === "INPUT")) sent();
  });
  listen("click", async (event) => {
    const clicked = event.target.closest?.(NEEDS_TYPED_TEXT);
    if (!clicked || !event.isTrusted || event.ctrlKey || event.metaKey) return;
    typing?.blur();
    if (!applied) return;
    event.preventDefault();
    event.stopPropagation();
    while (applied) await applied;
    // The rerun may have replaced the clicked element with a new one that has the same text.
    const replacement = [...document.querySelectorAll(NEEDS_TYPED_TEXT)].find((element) => element.textContent === clicked.textContent);
    (clicked.isConnected ? clicked : replacement)?.click();
  });
  listen("beforeunload", (event) => typing?.isConnected && event.preventDefault());
}

// A link of the menu clears the address. If the server was restarted meanwhile, nobody else knows what it held.
function rememberAddress() {
  for (const type of ["pointerdown", "keydown"]) {
    listen(type, () => {
      const tab = window.seqvizTab;
      if (!tab.joining && new URLSearchParams(location.search).has("v")) tab.address = location.search;
    });
  }
}

// A field may be the last thing on the screen, and its message lies under it.
function revealProblems() {
  listen("animationstart", ({ animationName, target }) => {
    if (animationName === "sv-problem") target.scrollIntoView({ block: "nearest" });
  });
}

// The menu and the forms take as long to draw as the picture does, and would hold it up.
async function firstPicture() {
  const start = performance.now();
  const isDue = () => isRunning() || document.querySelector("[data-testid=stSkeleton], .sv-viewer");
  while (!document.querySelector(".js-plotly-plot") && isDue() && performance.now() - start < LONGEST_ARRIVAL_MS) {
    await new Promise((resolve) => setTimeout(resolve, 30));
  }
}

export default function ({ data, setTriggerValue }) {
  if (!window.seqvizTab) {
    window.seqvizTab = {};
    keepOneEntryForEachAction();
    applyTypedTextFirst();
    rememberAddress();
    revealProblems();
  }
  const tab = Object.assign(window.seqvizTab, { joining: !data.answered, setTriggerValue });
  if (data.answered) return sessionStorage.setItem(STORED, JSON.stringify({ secret: data.secret, work: data.work }));
  const stored = JSON.parse(sessionStorage.getItem(STORED) ?? "{}");
  const answer = () => tab.joining && tab.setTriggerValue("earlier", { ...stored, address: tab.address, asked: true });
  if (data.waits || stored.work || tab.address) answer();
  else firstPicture().then(answer);
}
