"""The chat page in Chromium, against a real server whose models follow scripts."""

import base64
import io
import json
import re
import shutil
from dataclasses import replace

import pytest
import tiny_encoders
import tiny_models as tiny
from actors import TAGS, Actor
from PIL import Image
from playwright.sync_api import expect, sync_playwright

CODE = "all:\n\techo '<a>' &amp; true\n    ```\n\n\tdone"
UNSAFE = [
    "<script>document.title = 'ran'</script>",
    "<img src=x onerror=alert(1)>",
    "<b>tag</b>",
    "![cat](https://example.invalid/cat.png)",
    "[script](javascript:alert(1))",
    "[spelt](&#106;avascript:alert(1))",
    "[data](data:text/html,x)",
    "[route](/metrics)",
]
MARKDOWN = f"""## Rain

It's **wet** &amp; 1 < 2, says `a<b &amp;` at [the office](https://example.invalid/?a=1&b=2).

```make
{CODE}
```

3. coat

4. boots
   - left

| City | mm |
|---|--:|
| Oslo | 12 |

""" + "\n\n".join([*UNSAFE, "A" + " very" * 20 + " long" + "g" * 80 + " end."])
SCRIPTS = {"brief": "Yes.", "writer": f"<think>\nIs it wet?\n</think>\n{MARKDOWN}"}
STORED = """async records => {
  const done = request => new Promise(resolve => request.onsuccess = () => resolve(request.result));
  const database = await done(indexedDB.open("zubda"));
  const chats = database.transaction("chats", "readwrite").objectStore("chats");
  for (const record of records) chats.put(record);
  return done(chats.getAll());
}"""


@pytest.fixture(scope="module")
def models(zubda, tmp_path_factory):
    root = tmp_path_factory.mktemp("page")
    for name, script in SCRIPTS.items():
        # The prompt is the same for every chat, and so the answer is too.
        family = replace(TAGS, template="{# </think> #}{{ 'Go' if messages }}")
        Actor(zubda, root / name, family).learn(script, flags=())
    endless = tiny.write_model(root / "endless", max_position_embeddings=65536)
    (endless / "generation_config.json").write_text(json.dumps({"min_new_tokens": 60000}))
    encoder = tiny_encoders.write_encoder(root / "encoder", "embedder-mean")
    return {folder.name: str(folder) for folder in (root / "brief", encoder, root / "writer", endless)}


@pytest.fixture(scope="module")
def site(start, models):
    with start(*models.values(), "--threads", 1) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need Debian's chromium"
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        # Each window would otherwise start two more pages, for its address bar.
        flags = ["--disable-gpu", "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


class Tab:
    def __init__(self, context, url, models):
        self.page, self.models, self.sent, self.faults = context.new_page(), models, [], []
        self.page.on("pageerror", self.faults.append)
        self.page.on(
            "console", lambda line: "Content Security" in line.text and self.faults.append(line.text)
        )
        self.page.on("request", lambda request: self.note(request, url.split("#")[0]))
        self.page.on("dialog", lambda dialog: dialog.accept("Renamed"))
        self.questions, self.answers = self.page.locator(".user > .text"), self.page.locator(".assistant")
        self.chats, self.notices = self.page.locator("#chats a"), self.page.locator("#notices")
        self.message = self.page.locator("#message")
        self.page.goto(url)

    def note(self, request, root):
        if not request.url.startswith((root, "data:")):
            self.faults.append(request.url)
        if request.method == "POST":
            self.sent.append(request.post_data_json)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).last

    def choose(self, model):
        self.page.select_option("#model", self.models[model])

    def send(self, text):
        self.message.fill(text)
        self.message.press("Control+Enter")
        expect(self.questions.last).to_have_text(text)

    def wait(self):
        expect(self.answers.last.locator("footer")).to_be_visible()

    def ask(self, text):
        self.send(text)
        self.wait()

    def said(self):
        return [message["content"] for message in self.sent[-1]["messages"]]

    def paste(self):
        self.message.fill("")
        self.message.press("Control+V")
        return self.message


@pytest.fixture
def visit(browser, site, models):
    """Opens tabs that share a profile. None may throw, break the policy or fetch from elsewhere."""
    tabs = []

    def open_tab(url=site.url + "/", prepare=None, **options):
        context = tabs[0].page.context if tabs else browser.new_context(reduced_motion="reduce", **options)
        if prepare:
            prepare(context)
        tabs.append(Tab(context, url, models))
        return tabs[-1]

    yield open_tab
    tabs[0].page.context.close()
    assert [fault for tab in tabs for fault in tab.faults] == []


def picture(kind, size):
    content = io.BytesIO()
    Image.effect_noise(size, 60).convert("RGB").save(content, kind)
    return content.getvalue()


def test_markdown_thinking_and_copying(visit):
    tab = visit()
    tab.choose("writer")
    tab.ask("\u0645\u0631\u062d\u0628\u0627 <b>")
    expect(tab.questions).to_have_css("direction", "rtl")
    answer = tab.page.locator(".assistant > .markdown")
    assert answer.locator("p").first.inner_text() == "It's wet & 1 < 2, says a<b &amp; at the office."
    parts = answer.locator("h2, strong, ol[start='3'] ul, td")
    assert parts.all_inner_texts() == ["Rain", "wet", "left", "Oslo", "12"]
    assert answer.locator("p").all_inner_texts()[-len(UNSAFE) - 1 : -1] == UNSAFE
    assert answer.locator("a").get_attribute("href") == "https://example.invalid/?a=1&b=2"
    assert tab.page.locator("#transcript").locator("img, b, script").count() == 0
    expect(tab.page.locator(".figures")).to_contain_text(re.compile(r"\d+ tokens .*tokens/s.*J \(.*CO₂e"))

    expect(tab.page.get_by_text("Is it wet?")).to_be_hidden()
    tab.page.locator("summary").press("Enter")
    expect(tab.page.get_by_text("Is it wet?")).to_be_visible()

    tab.button("Copy code").click()
    expect(tab.page.locator("#spoken")).to_have_text("Copied")
    expect(tab.paste()).to_have_value(CODE)
    tab.page.evaluate("delete Navigator.prototype.clipboard")  # As on plain HTTP.
    tab.button("Copy message").click()
    expect(tab.paste()).to_have_value(MARKDOWN)

    tab.choose("brief")
    tab.ask("Sure?")
    assert tab.sent[-1]["messages"][1] == {
        "role": "assistant",
        "content": MARKDOWN,
        "reasoning_content": "Is it wet?",
    }


def test_a_growing_answer_is_not_read_again(visit):
    text = "\n\n".join([MARKDOWN] * 20) + "\n"
    lexed, grown, whole = visit().page.evaluate(
        """async text => {
          const {Markdown} = await import("./page/markdown.js"), {lexer} = marked;
          const grown = new Markdown(), whole = new Markdown();
          whole.finish(text);
          let lexed = 0;
          window.marked = {lexer: (source, options) => (lexed += source.length, lexer(source, options))};
          for (let end = 0; end < text.length + 23; end += 23) grown.grow(text.slice(0, end));
          return [lexed, grown.element.innerHTML, whole.element.innerHTML];
        }""",
        text,
    )
    assert grown == whole and whole.count("<table>") == 20
    assert len(text) <= lexed < 10 * len(text)


def test_stop_edit_and_regenerate_by_keyboard(visit, site):
    tab = visit()
    keyboard = tab.page.keyboard
    expect(tab.message).to_be_focused()
    tab.choose("endless")
    keyboard.type("One")
    keyboard.press("Shift+Enter")
    keyboard.type("two\n")
    expect(tab.page.locator("#queue")).to_have_text("1, 0")
    expect(tab.page.locator("#speed")).to_have_text(re.compile(r"^[1-9].* tokens/s"))
    expect(tab.answers.locator("> .markdown")).not_to_be_empty()
    keyboard.press("Escape")
    expect(tab.answers).to_contain_text("You stopped this answer.")
    site.wait_for(requests_running=0)

    tab.choose("brief")
    tab.button("Regenerate").press("Enter")
    expect(tab.answers).to_contain_text("Yes.")
    tab.wait()
    assert tab.said() == ["One\ntwo"]
    tab.message.press("ArrowUp")
    keyboard.press("Control+A")
    keyboard.type("Three\n")
    expect(tab.questions).to_have_text(["Three"])
    tab.wait()
    assert tab.said() == ["Three"]

    tab.page.reload()
    tab.button("Previous version").press("Enter")
    expect(tab.questions).to_have_text(["One two"])
    expect(tab.button("Next version").and_(tab.page.locator(":disabled"))).to_be_visible()
    tab.button("Previous version").press("Enter")
    expect(tab.answers).to_contain_text("You stopped this answer.")
    expect(tab.button("Next version")).to_be_focused()
    keyboard.press("Control+Shift+O")
    expect(tab.questions).to_have_count(0)


def test_models_settings_and_figures(visit, start, models):
    with start(*models.values(), "--threads", 1) as fresh:
        tab = visit(fresh.url + "/")
        page = tab.page
        expect(page.locator("#model option")).to_have_text(["brief", "writer", "endless"])
        tab.ask("One")
        assert tab.sent[-1].keys() == {"model", "messages", "stream", "stream_options"}
        tab.choose("writer")
        expect(page.locator("#model-state")).to_have_text("not loaded")
        tab.button("Settings").click()
        given = {"System prompt": "Be brief.", "Temperature": "0", "Token limit": "30", "Top-p": "7"}
        for label, value in given.items():
            page.get_by_label(label).fill(value)
        page.keyboard.press("Escape")
        tab.ask("Two")
        assert tab.said() == ["Be brief.", "One", "Yes.", "Two"]
        assert tab.sent[-1].items() >= {"model": models["writer"], "temperature": 0, "max_tokens": 30}.items()
        assert "top_p" not in tab.sent[-1]
        expect(tab.answers.last).to_contain_text("The answer was cut off")
        expect(page.locator("#model-state")).to_be_empty()
        expect(page.locator("#ram")).to_have_text(f"{fresh.metrics()['weight_bytes:ram'] / 1e6:.3g} MB")
        expect(page.locator("#energy")).to_have_text(re.compile(r"^[1-9].*J"))

        page.goto(fresh.url)
        expect(page.locator("#model")).to_have_value(models["writer"])
        tab.button("Settings").click()
        expect(page.get_by_label("Token limit")).to_have_value("30")
        tab.button("Reset sampling").click()
        expect(page.get_by_label("Token limit")).to_have_value("")
    tab.button("Done").click()
    tab.ask("Three")
    expect(page.locator(".error, #trouble")).to_have_text(["The server cannot be reached."] * 2)


def test_pictures_and_a_refused_request(visit):
    tab = visit()
    tab.choose("brief")
    small = picture("PNG", (8, 8))
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Add pictures").click()
    wide = {"name": "wide.bmp", "mimeType": "image/bmp", "buffer": picture("BMP", (4096, 16))}
    chooser.value.set_files([wide, {"name": "broken.png", "mimeType": "image/png", "buffer": small[:20]}])
    tab.message.evaluate(
        """(area, bytes) => {
          const data = new DataTransfer();
          data.items.add(new File([new Uint8Array(bytes)], "small.png", {type: "image/png"}));
          area.dispatchEvent(new ClipboardEvent("paste", {clipboardData: data, bubbles: true}));
          area.dispatchEvent(new DragEvent("drop", {dataTransfer: data, bubbles: true}));
        }""",
        list(small),
    )
    expect(tab.page.locator("#attached img")).to_have_count(3)
    expect(tab.notices).to_contain_text("broken.png is not a picture")
    expect(tab.page.locator("#picture-warning")).to_be_visible()
    tab.button("Remove picture 3").click()
    tab.ask("What is it?")
    *pictures, text = tab.said()[0]
    sent = [base64.b64decode(part["image_url"]["url"].split(";base64,")[1]) for part in pictures]
    assert Image.open(io.BytesIO(sent[0])).size == (2048, 8) and sent[1:] == [small]
    assert text == {"type": "text", "text": "What is it?"}

    tab.page.reload()
    expect(tab.page.locator(".error")).to_contain_text(re.compile("picture|only text"))
    expect(tab.questions).to_have_text(["What is it?"])
    expect(tab.page.locator(".user img").first).to_have_js_property("naturalWidth", 2048)
    tab.ask("Then this")
    assert tab.said() == ["Then this"]


def test_two_tabs_lose_nothing(visit):
    first = visit()
    first.ask("One")
    second = visit(first.page.url)
    expect(second.questions).to_have_text(["One"])
    second.ask("Two")
    expect(first.questions).to_have_text(["One", "Two"])
    first.button("Edit").press("Enter")
    second.ask("Three")
    first.page.get_by_label("Edited message").fill("Other")
    first.button("Send again").press("Enter")
    expect(first.notices).to_contain_text("saved as a separate chat")
    first.wait()
    expect(second.chats).to_have_count(2)
    for tab, questions in ((first, ["One", "Other"]), (second, ["One", "Two", "Three"])):
        tab.page.reload()
        expect(tab.questions).to_have_text(questions)

    second.button("Rename One").press("Enter")
    expect(first.chats).to_have_text(["Renamed", "One"])
    first.button("Delete One").press("Enter")
    for tab in (first, second):
        expect(tab.chats).to_have_text(["Renamed"])
    expect(first.questions).to_have_count(0)
    first.chats.press("Enter")
    expect(first.questions).to_have_text(["One", "Two", "Three"])


def test_an_answer_goes_on_while_another_chat_is_open(visit, site):
    tab = visit()
    tab.choose("endless")
    tab.send("Long")
    tab.button("New chat").click()
    tab.choose("brief")
    tab.ask("Short")
    expect(tab.answers.locator("> .markdown")).to_have_text(["Yes."])
    tab.chats.filter(has_text="Long").click()
    tab.button("Stop").click()
    expect(tab.answers).to_contain_text("You stopped this answer.")
    site.wait_for(requests_running=0)


def test_an_unreadable_chat_is_left_as_it_is(visit):
    tab = visit()
    tab.ask("One")
    [good] = tab.page.evaluate(STORED, [])
    looped = [message | {"parent": 1} for message in good["messages"]]
    bad = [
        good | {"format": 2, "title": "Newer"},
        good | {"id": "looped", "title": "Looped", "messages": looped},
        {"id": "bare"},
    ]
    tab.page.evaluate(STORED, bad)
    tab.ask("Two")
    tab.page.reload()
    for title in ("Newer", "Looped", "Unreadable chat"):
        tab.chats.filter(has_text=title).click()
        expect(tab.notices).to_contain_text("cannot be read")
        tab.button("Dismiss").click()
    tab.ask("Three")
    stored = tab.page.evaluate(STORED, [])
    assert len(stored) == 5 and all(record in stored for record in bad)


@pytest.mark.parametrize("trouble", ["full", "refused"])
def test_storage_that_fails_is_reported(visit, site, trouble):
    def prepare(context):
        if trouble == "full":
            quota = {"origin": site.url, "quotaSize": 1}
            context.new_cdp_session(context.new_page()).send("Storage.overrideQuotaForOrigin", quota)
        else:
            context.add_init_script(
                """for (const name of ["indexedDB", "localStorage", "sessionStorage"])
                  Object.defineProperty(window, name, {get() { throw new DOMException("No"); }});"""
            )

    tab = visit(prepare=prepare)
    tab.ask("One")
    expect(tab.notices).to_contain_text(re.compile(f"This chat is not saved.*{trouble}"))
    tab.button("New chat").click()
    expect(tab.page.locator("#chats li")).to_contain_text("not saved")
    tab.chats.click()
    expect(tab.answers).to_contain_text("Yes.")


def test_an_api_key_behind_a_proxy(visit, start, models):
    def prepare(context):
        context.route("**/llm/**", lambda route: route.fallback(url=route.request.url.replace("/llm/", "/")))

    with start(models["brief"], "--api-key", "sesame", "--threads", 1) as guarded:
        tab = visit(guarded.url + "/llm/", prepare)
        key = tab.page.locator("#key")
        expect(key).to_be_focused()
        tab.ask("One")
        expect(tab.page.locator(".error")).to_contain_text("API key")
        key.fill("wrong")
        key.press("Enter")
        tab.page.get_by_label("refused that API key").fill("sesame")
        key.press("Enter")
        tab.button("Try again").click()
        expect(tab.answers).to_contain_text("Yes.")
        tab.wait()
        tab.page.reload()
        expect(tab.page.locator("#model")).to_have_value(models["brief"])
        tab.page.close()


def test_a_phone_in_the_dark(visit):
    tab = visit(viewport={"width": 360, "height": 640}, is_mobile=True, has_touch=True, color_scheme="dark")
    page = tab.page
    tab.choose("writer")
    tab.message.press_sequentially("A\nB")
    expect(tab.message).to_have_value("A\nB")
    tab.button("Send").tap()
    tab.wait()
    for part in (tab.button("Send"), tab.button("Regenerate"), tab.button("Settings")):
        expect(part).to_be_in_viewport(ratio=0.99)
    assert page.locator("html, #scroller").evaluate_all("all => all.map(e => e.scrollWidth)") == [360, 360]
    for opener, part in (
        ("Show the chats", tab.chats),
        ("Show memory, speed and energy", page.locator("#ram")),
    ):
        expect(part).to_be_hidden()
        tab.button(opener).tap()
        expect(part).to_be_in_viewport()
        page.keyboard.press("Escape")

    def brightness():
        return Image.open(io.BytesIO(page.screenshot())).convert("L").resize((1, 1)).getpixel((0, 0))

    assert brightness() < 60
    tab.button("Settings").tap()
    page.get_by_label("Theme").select_option("light")
    tab.button("Done").tap()
    assert brightness() > 200
