// Every page works without this. It keeps a page fresh, lets a message go, and makes the buttons that copy work.
"use strict"

const page = document.getElementById("page")
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms))

// A click that was meant for what was there before must not answer what has moved there.
let settled
function settle() {
  page.classList.add("settling")
  clearTimeout(settled)
  settled = setTimeout(() => page.classList.remove("settling"), 800)
}

const buttonPlaces = () => [...page.querySelectorAll("article form")].map((form) => [form.id, form.offsetTop]).join()

function guardingButtons(change) {
  const before = buttonPlaces()
  change()
  if (buttonPlaces() !== before) settle()
}

const dropOutcome = () => document.getElementById("outcome")?.remove()

// What came of one answer must not stand above the next question.
const dropNotices = () => document.querySelectorAll("main > .notice:not(#stale)").forEach((notice) => notice.remove())

// isSame reports whether a node of the fresh page takes the place of one that is shown. An id never passes to another node, so
// the focus cannot move to another approval's button.
function isSame(shown, fresh) {
  const identity = (node) => [node.nodeName, node.getAttribute?.("id"), node.getAttribute?.("name")].join()
  return identity(shown) === identity(fresh)
}

// What a visitor types, chooses or unfolds is theirs, and so is the id that tells one sending of a form from the next.
const isVisitors = (node) => node.matches("input:not([type=hidden]), select, textarea, [name=formId], [data-copy]")

// update changes only what differs, so that typed text, the focus and a selection stay.
function update(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (fresh.data.startsWith(shown.data)) shown.appendData(fresh.data.slice(shown.length))
    else shown.data = fresh.data
    return
  }
  if (isVisitors(shown)) return
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name) && name !== "open") shown.removeAttribute(name)
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value)
  updateChildren(shown, fresh)
}

function updateChildren(shown, fresh) {
  const freshIds = new Set([...fresh.children].map((child) => child.getAttribute("id")))
  for (const child of [...shown.children]) if (child.hasAttribute("id") && !freshIds.has(child.getAttribute("id"))) child.remove()
  let next = shown.firstChild
  for (const child of [...fresh.childNodes]) {
    // A node with an id is looked for further on. Any other is only compared with the next.
    let match = next
    while (match && child.getAttribute?.("id") && !isSame(match, child)) match = match.nextSibling
    if (!match || !isSame(match, child)) {
      shown.insertBefore(child, next)
      continue
    }
    while (next !== match) {
      next = next.nextSibling
      next.previousSibling.remove()
    }
    update(match, child)
    next = match.nextSibling
  }
  while (next?.nextSibling) next.nextSibling.remove()
  next?.remove()
}

function show(fresh) {
  const isScrolledUp = (pane) => pane.scrollHeight - pane.scrollTop - pane.clientHeight > 8
  const beingRead = [...page.querySelectorAll(".terminal")].filter(isScrolledUp)
  const hasNewQuestion = [...fresh.querySelectorAll("article.urgent")].some((card) => !document.getElementById(card.id))
  guardingButtons(() => {
    if (hasNewQuestion) dropNotices()
    updateChildren(page, fresh)
  })
  for (const pane of page.querySelectorAll("#stdout, #stderr")) if (!beingRead.includes(pane)) pane.scrollTop = pane.scrollHeight
  page.dataset.live = fresh.dataset.live ?? ""
  page.dataset.after = fresh.dataset.after ?? ""
}

// fetchPage returns the page as it is now, or else why that cannot be had.
async function fetchPage() {
  const address = new URL(location.href)
  if (page.dataset.after) address.searchParams.set("after", page.dataset.after)
  try {
    const answer = await fetch(address, { headers: { "Remit-Refresh": "1" }, signal: AbortSignal.timeout(40_000) })
    if (answer.redirected) return { trouble: "Your sign-in has ended.", signedOut: true }
    const whole = new DOMParser().parseFromString(await answer.text(), "text/html")
    const fresh = answer.ok && whole.getElementById("page")
    if (fresh) return { fresh }
    return { trouble: `The broker says: ${whole.querySelector("#trouble .cause")?.textContent ?? answer.status}.` }
  } catch {
    return { trouble: "The broker does not answer." }
  }
}

async function keepFresh() {
  const notice = document.getElementById("stale")
  while (page.dataset.live) {
    await pause(notice.hidden ? Number(page.dataset.live) : 3000)
    while (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }))
    const { fresh, trouble, signedOut } = await fetchPage()
    guardingButtons(() => {
      notice.hidden = !trouble
      notice.querySelector("span").textContent = `This page is out of date. ${trouble ?? ""}`
      notice.querySelector("a").hidden = !signedOut
    })
    if (fresh) show(fresh)
  }
}

keepFresh()
setTimeout(() => guardingButtons(dropOutcome), 12_000)
for (const pane of page.querySelectorAll("#stdout, #stderr")) pane.scrollTop = pane.scrollHeight

document.documentElement.classList.toggle("copies", Boolean(navigator.clipboard))
page.addEventListener("click", async ({ target }) => {
  if (!target.dataset.copy) return
  await navigator.clipboard.writeText(document.getElementById(target.dataset.copy).textContent)
  target.textContent = "Copied"
})
