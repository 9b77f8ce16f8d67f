"""Tests the status page in headless Chromium, from $CHROMIUM or the PATH."""

import io
import json
import re
import signal
from datetime import date

import pytest
from harness import (
    BIN,
    KEY,
    build_mock_server_entry,
    build_stdio_entry,
    draw_circles,
    encode_data_url,
    find_free_port,
    get_node_settings,
    get_pinned_bin,
    write_config,
)
from PIL import Image
from playwright.sync_api import expect
from scripted_model import MockHttpError, generate_response, get_text
from text_pdf import text_pdf

XSS_PAYLOAD = '</pre></script><img class="injected" src="data:," onerror="window.ran=1"><b class="injected">&amp;</b>'
PASTE_SCRIPT = """(box, base64) => {
  const clipboardData = new DataTransfer();
  const bytes = Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
  clipboardData.items.add(new File([bytes], "a.png", {type: "image/png"}));
  box.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}));
}"""

expect.set_options(timeout=30_000)


@pytest.fixture
def open_bridge_page(browser):
    """Opens a bridge's page. At teardown, asserts that there were no cross-origin requests and no browser errors."""
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    # The console also logs rejected requests, which the page is expected to handle.
    page.on(
        "console", lambda entry: entry.type == "error" and "Failed to load" not in entry.text and errors.append(entry)
    )

    def open_page(bridge, key=KEY):
        page.on("request", lambda request: request.url.startswith((bridge.url, "data:")) or errors.append(request.url))
        page.goto(bridge.url)
        if key:
            submit_key(page, key)
            expect(page.get_by_role("navigation")).to_be_visible()
        return page

    yield open_page
    page.close()
    assert errors == []


@pytest.fixture
def weather(tmp_path):
    return {"forecasts": build_mock_server_entry(tmp_path, {"weather": "light rain"})}


@pytest.fixture
def slow_bridge(bridge):
    """Returns a bridge with server-everything, whose `trigger-long-running-operation` takes a `duration`."""
    return bridge(
        {"everything": build_stdio_entry(get_pinned_bin("node") / "mcp-server-everything")}, **get_node_settings()
    )


def submit_key(page, key):
    page.get_by_placeholder("API key").fill(key)
    page.get_by_role("button", name="Unlock").click()


def send_message(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.get_by_label("Message", exact=True).press("Enter")


def wait_for_response(page):
    """Waits until the last response is complete, and returns its element."""
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    return page.locator(".assistant").last


def send_and_wait(page, text):
    send_message(page, text)
    return wait_for_response(page)


def attach_files(page, **files):
    payloads = [{"name": name, "mimeType": mime, "buffer": content} for name, (mime, content) in files.items()]
    page.locator("#file").set_input_files(payloads)
    expect(page.locator(".attachment")).to_have_count(len(files))


def get_last_messages(model):
    return [(message["role"], get_text(message)) for message in model.requests[-1]["messages"]]


def open_view(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    view = page.locator(f"#{name.lower()}-view")
    expect(view).to_be_visible()
    return view


def select_tool(page, tool):
    open_view(page, "Tools")
    page.get_by_label("Filter the tools").fill(f": {tool}")
    expect(page.locator("#tool-details code")).to_have_text(tool)


def call_tool(page, tool, arguments):
    select_tool(page, tool)
    page.get_by_label("Arguments as JSON").fill(arguments)
    page.get_by_role("button", name="Call").click()
    return page.locator("#result")


@pytest.fixture
def database(tmp_path):
    """Returns the entry of a server with a destructive tool, and a function that counts its calls."""
    call_log = tmp_path / "calls.log"
    entry = build_mock_server_entry(tmp_path, {"delete_rows": "Three are gone."}, call_log=call_log)
    return {"db": entry}, lambda: len(call_log.read_text().splitlines())


def test_page_shows_only_tools_without_an_api_key(bridge, open_bridge_page, weather):
    page = open_bridge_page(bridge(weather), key=None)
    expect(page.locator("#tool-list")).to_contain_text("weather")
    expect(page.get_by_label("Message", exact=True)).to_be_hidden()

    submit_key(page, "not-the-key")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    expect(page.locator("#key-form")).to_contain_text("api-key")
    assert "forecasts" not in page.content()

    submit_key(page, KEY)
    expect(page.locator("#server-list")).to_contain_text("forecasts")
    expect(page.get_by_placeholder("API key")).to_be_hidden()
    expect(page.get_by_label("Message", exact=True)).to_be_focused()
    assert KEY not in page.url


def test_chat_runs_a_tool_and_continues(bridge, open_bridge_page, weather, model):
    page = open_bridge_page(bridge(weather))
    expect(send_and_wait(page, "call weather {}")).to_contain_text("The tool said: light rain")
    expect(page.locator(".assistant .call")).to_have_text(re.compile(r"weather.*\d+ ms.*ok\{\}light rain"))
    expect(send_and_wait(page, "Thanks")).to_have_text("You said: Thanks")
    assert [message["role"] for message in model.requests[-1]["messages"]].count("user") == 2


def test_pasted_image_reaches_the_model(bridge, open_bridge_page):
    page = open_bridge_page(bridge(MODEL_VISION="yes"))
    image = encode_data_url(draw_circles("blue")).partition(",")[2]
    page.get_by_label("Message", exact=True).evaluate(PASTE_SCRIPT, image)
    expect(page.locator("#attachments img")).to_have_js_property("naturalWidth", 128)
    expect(send_and_wait(page, "What is this?")).to_have_text("I see 128x128 pixels, blue in the middle.")


def test_dropped_file_is_attached(bridge, open_bridge_page):
    page = open_bridge_page(bridge())
    data = page.evaluate_handle(
        "() => { const data = new DataTransfer(); data.items.add(new File(['a'], 'a.txt')); return data; }"
    )
    page.locator("#transcript, #prompt").last.dispatch_event("drop", {"dataTransfer": data})
    expect(page.locator("#attachments")).to_contain_text("a.txt")


def test_page_shows_a_tool_schema_and_calls_the_tool(bridge, open_bridge_page):
    page = open_bridge_page(bridge({"time": build_stdio_entry(BIN / "mcp-server-time")}))
    select_tool(page, "convert_time")
    expect(page.locator("#tool-details")).to_contain_text("Convert time between")
    for name, value in [("source_timezone", "UTC"), ("time", "03:00"), ("target_timezone", "Japan")]:
        page.get_by_label(re.compile(f"^{name} .required")).fill(value)
    page.get_by_role("button", name="Call").click()
    expect(page.locator("#result")).to_contain_text("T12:00:00+09:00")
    select_tool(page, "get_current_time")
    expect(page.locator("#result-label")).to_have_text("Result of time: convert_time")
    expect(call_tool(page, "get_current_time", '{"timezone": "Nowhere"}')).to_contain_text("The tool failed")


def test_server_and_model_text_is_escaped(bridge, open_bridge_page, tmp_path):
    servers = {
        "named": build_mock_server_entry(tmp_path, {"echo": XSS_PAYLOAD}, description=XSS_PAYLOAD)
        | {"name": XSS_PAYLOAD},
        "broken": build_stdio_entry("sh", "-c", 'echo "$0" >&2; exit 1', XSS_PAYLOAD),
    }
    page = open_bridge_page(bridge(servers, wait=False))
    expect(page.locator("#server-list b").last).to_have_text(XSS_PAYLOAD)
    expect(page.locator("#server-list li").first).to_contain_text(XSS_PAYLOAD)
    expect(call_tool(page, "echo", "{}")).to_have_text(XSS_PAYLOAD)
    expect(page.locator("#tool-details")).to_contain_text(XSS_PAYLOAD)
    open_view(page, "Chat")
    expect(send_and_wait(page, XSS_PAYLOAD)).to_have_text(f"You said: {XSS_PAYLOAD}")
    assert page.locator(".injected").count() == 0
    assert page.evaluate("window.ran") is None


def test_content_security_policy_blocks_an_injected_script(bridge, browser):
    with browser.new_page() as page:
        page.goto(bridge().url)
        with page.expect_console_message(lambda message: "Content Security Policy" in message.text):
            page.evaluate("html => document.body.insertAdjacentHTML('beforeend', html)", XSS_PAYLOAD)
        assert page.locator(".injected").count() == 2
        assert page.evaluate("window.ran") is None


def test_page_supports_a_mobile_viewport_and_color_schemes(bridge, open_bridge_page, tmp_path):
    long_name = "a_long_name_" * 5
    page = open_bridge_page(bridge({long_name: build_mock_server_entry(tmp_path, {long_name: "x" * 300})}))
    page.set_viewport_size({"width": 360, "height": 740})
    expect(send_and_wait(page, f"call {long_name} {{}}")).to_contain_text("x" * 300)
    for name in ("Activity", "Servers", "Tools", "Keys"):
        expect(open_view(page, name)).to_contain_text("owner" if name == "Keys" else long_name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    open_view(page, "Chat")
    attach_files(page, **{name: ("image/png", draw_circles(*["red"] * 4)) for name in "abc"})
    assert page.locator("#chat-view").evaluate("form => form.offsetTop") < 150
    expect(page.get_by_role("button", name="Send")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    def get_background_level(scheme):
        page.emulate_media(color_scheme=scheme)
        return Image.open(io.BytesIO(page.screenshot())).convert("L").getpixel((1, 1))

    assert get_background_level("dark") < 64 < 192 < get_background_level("light")


def test_running_call_is_shown_and_a_cancelled_response_stays_in_history(slow_bridge, open_bridge_page, model):
    page, command = open_bridge_page(slow_bridge), 'call trigger-long-running-operation {"duration": 100}'
    send_message(page, command)
    expect(page.locator(".assistant .call")).to_have_text(re.compile(r'running\{"duration":100\}'))
    page.keyboard.press("Escape")
    expect(wait_for_response(page)).to_contain_text("Stopped.")
    expect(page.locator(".assistant .call .badge")).to_have_text("cancelled")
    # The bridge stores the cancelled round when it detects the disconnect, which a new request could precede.
    slow_bridge.process.wait_until(lambda: ": 499 in " in slow_bridge.process.read_log(), "the cancellation")
    send_and_wait(page, "go on")
    assert get_last_messages(model)[-5:] == [
        ("user", command),
        ("assistant", "Let me look."),
        ("tool", "Error: cancelled, as the client has closed its side of the connection"),
        ("assistant", "OK."),
        ("user", "go on"),
    ]
    expect(send_and_wait(page, "call get-sum {}").locator(".call")).to_have_text(
        re.compile("refused.*required|refused.*missing")
    )


def test_partial_response_stays_in_history_after_a_model_error(bridge, open_bridge_page, weather, model):
    def fail_after_tool(request):
        if request["messages"][-1]["role"] == "tool":
            raise MockHttpError(500, "the runner has died")
        return generate_response(request)

    model.generate_response = fail_after_tool
    page = open_bridge_page(bridge(weather))
    expect(send_and_wait(page, "call weather {}")).to_contain_text("the runner has died")
    send_and_wait(page, "go on")
    assert get_last_messages(model)[:2] == [("user", "call weather {}"), ("assistant", "Let me look.")]


def test_approval_request_has_buttons_and_is_recorded_in_the_activity_log(bridge, open_bridge_page, database):
    servers, count_calls = database
    page = open_bridge_page(bridge(servers))
    for button_name in ("No", "Yes", "Always"):
        expect(send_and_wait(page, "call delete_rows {}")).to_contain_text("asks for your approval")
        page.get_by_role("button", name=button_name).click()
        expect(wait_for_response(page)).to_contain_text("You said: no" if button_name == "No" else "Three are gone.")
        expect(page.get_by_role("button", name="Always")).to_have_count(0)
    expect(send_and_wait(page, "call delete_rows {}")).to_contain_text("The tool said")
    send_and_wait(page, "call no_such_tool {}")
    assert count_calls() == 3

    rows = open_view(page, "Activity").locator("li > details > summary")
    outcomes = ["refused", "ok", "ok", "approved", "ok", "approved", "declined", "declined"]
    expect(rows.locator(".badge")).to_have_text(outcomes)
    rows.nth(2).click()
    expect(page.locator("#activity-list details[open]")).to_have_text(re.compile("Three are.*: always.*got 1 tool"))
    expect(page.locator("#key-list")).to_have_text(re.compile("owner8 requests, 3 calls, [1-9].* tokens"))


def test_question_takes_no_click_made_before_it_could_be_read(bridge, open_bridge_page, database, model):
    servers, count_calls = database
    call = {"id": "call_1", "type": "function", "function": {"name": "delete_rows"}}
    model.generate_response = lambda request: (
        "",
        call | {"function": call["function"] | {"arguments": json.dumps({"n": len(request["messages"])})}},
    )
    page = open_bridge_page(bridge(servers))
    send_and_wait(page, "line\n" * 60)
    yes_button = page.get_by_role("button", name="Yes")
    yes_button.click()
    expect(page.locator(".assistant")).to_have_count(2)
    yes_button.click(force=True)
    # A press that begins too early does not count, however late it ends.
    yes_button.click(force=True, delay=1500)
    assert (count_calls(), page.locator(".assistant").count()) == (1, 2)
    yes_button.dblclick(delay=120)
    expect(page.locator(".assistant")).to_have_count(3)
    expect(yes_button).to_be_enabled()
    assert count_calls() == 2


def test_long_call_is_readable_and_its_question_outlasts_a_reload(bridge, open_bridge_page, database):
    servers, count_calls = database
    page = open_bridge_page(bridge(servers))
    expect(send_and_wait(page, f'call delete_rows {{"a": "{"x" * 2400}END"}}').locator("pre")).to_contain_text("xEND")
    page.get_by_role("button", name="No").click()
    wait_for_response(page)
    expect(send_and_wait(page, f'call delete_rows {{"a": "{"y" * 40_000}END"}}')).to_contain_text("under Approvals")
    expect(open_view(page, "Approvals").locator("pre")).to_contain_text("yEND")
    open_view(page, "Chat")
    page.reload()
    page.get_by_role("button", name="Yes").click()
    expect(wait_for_response(page)).to_contain_text("Three are gone.")
    assert (count_calls(), page.locator(".user").count()) == (1, 4)


def test_approver_decides_and_sees_every_key(bridge, open_bridge_page, database, tmp_path):
    servers, count_calls = database
    keys = {
        "kid": {"key": "the-key-of-the-kid", "servers": ["db"], "approver": "owner", "tokensPerDay": 5000},
        "guest": {"key": "${UNSET_VARIABLE}"},
    }
    (tmp_path / "servers_config.json").write_text(json.dumps({"mcpServers": servers, "keys": keys}))
    instance, messages = bridge(), []
    instance.openai.api_key = keys["kid"]["key"]
    instance.continue_chat(messages, "call delete_rows {}")
    page = open_bridge_page(instance)
    expect(page.locator("#approval-count")).to_have_text("1")
    open_view(page, "Approvals").get_by_role("button", name="Yes").click()
    expect(page.locator("#approval-list")).to_have_text("No request is waiting.")
    assert "Three are gone." in instance.continue_chat(messages, "yes")
    assert count_calls() == 1
    rows = open_view(page, "Keys").locator("li")
    expect(rows.locator(".badge")).to_have_text(["active", "active", "disabled"])
    expect(rows.nth(1)).to_contain_text("30 of 5,000")
    expect(rows.nth(1).get_by_role("img")).to_have_accessible_name(re.compile("0, 30$"))


def test_server_question_is_a_form(slow_bridge, open_bridge_page):
    page = open_bridge_page(slow_bridge)
    response = send_and_wait(page, "call trigger-elicitation-request {}")
    response.get_by_label(re.compile("^String .required")).fill("Ada")
    response.get_by_label("Boolean").select_option("yes")
    response.get_by_role("button", name="Submit").click()
    expect(wait_for_response(page)).to_have_text(re.compile("Name: Ada.*Agreed to terms: true", re.S))


def test_activity_is_filtered_and_paged(bridge, open_bridge_page, weather):
    instance = bridge(weather)
    headers = {"X-OpenWebUI-User-Id": "0b5f6c1e", "X-OpenWebUI-User-Name": "J%C3%BCrgen"}
    instance.send_prompt("call weather {}", extra_headers=headers)
    for _ in range(55):
        instance.send_prompt("Hello")
    view = open_view(open_bridge_page(instance), "Activity")
    rows = view.locator("li")
    expect(rows).to_have_count(50)
    view.get_by_role("button", name="Older").click()
    expect(rows).to_have_count(6)
    view.get_by_label("User").fill("Jürgen")
    expect(rows.locator("summary").first).to_have_text(re.compile(rf"{date.today().year}.*owner / Jürgen weather"))
    view.get_by_label("To", exact=True).fill("2020-01-01")
    expect(rows).to_have_text(["No request matches."])


def test_lock_leaves_nothing_for_the_next_key(bridge, open_bridge_page, weather):
    page = open_bridge_page(bridge(weather))
    send_and_wait(page, "A secret")
    expect(call_tool(page, "weather", '{"city": "Oslo"}')).to_have_text("light rain")
    page.get_by_role("button", name="Lock").click()
    submit_key(page, KEY)
    expect(page.get_by_role("navigation")).to_be_visible()
    expect(page.get_by_label("Arguments as JSON")).to_have_value("{}")
    assert not re.search("A secret|light rain", page.content())


def test_many_tools_take_few_key_presses_and_faults_come_first(bridge, open_bridge_page, tmp_path):
    tools = build_mock_server_entry(tmp_path, {f"tool_{index}": f"result {index}" for index in range(211)})
    page = open_bridge_page(bridge({"many": tools, "broken": build_stdio_entry("false")}, wait=False))
    page.set_viewport_size({"width": 360, "height": 740})
    expect(page.locator("#trouble")).to_contain_text("Server broken")
    expect(page.locator("#trouble")).to_be_in_viewport()
    expect(page.locator("#tool-list option")).to_have_count(211)
    open_view(page, "Tools")
    for key in ["Tab", "Tab", *"tool_207", "Tab", "Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#result")).to_have_text("result 207")


def test_failed_send_preserves_text_and_removable_attachments(bridge, open_bridge_page, model):
    page = open_bridge_page(bridge(MODEL_VISION="yes"))
    files = {"wrong": ("image/heic", b"no image"), "lease": ("application/pdf", text_pdf("Rent"))}
    attach_files(page, good=("image/png", draw_circles("blue")), **files)
    expect(page.locator("#attachments")).to_contain_text("wrong")
    expect(send_and_wait(page, "What is this?")).to_contain_text("not an image")
    expect(page.get_by_label("Message", exact=True)).to_have_value("What is this?")
    page.get_by_role("button", name="Remove wrong").click()
    page.keyboard.press("Enter")
    expect(wait_for_response(page)).to_contain_text("blue in the middle")
    (message,) = model.requests[-1]["messages"]
    assert sorted(part["type"] for part in message["content"]) == ["file", "image_url", "text"]


def test_transcript_autoscrolls_until_the_user_scrolls_up(bridge, open_bridge_page, model):
    page = open_bridge_page(bridge())
    send_and_wait(page, "line\n" * 100)
    model.response_enabled.clear()
    send_message(page, "More")
    expect(page.locator(".user").last).to_be_in_viewport()
    page.locator("#transcript").evaluate("transcript => transcript.scrollTop = 0")
    model.response_enabled.set()
    expect(wait_for_response(page)).to_have_text("You said: More")
    assert page.locator("#transcript").evaluate("transcript => transcript.scrollTop") == 0


def test_truncated_or_empty_response_is_labeled(bridge, open_bridge_page, model):
    page = open_bridge_page(bridge())
    model.finish_reason = "length"
    expect(send_and_wait(page, "Hello")).to_contain_text("cut off")
    model.finish_reason, model.generate_response = "stop", lambda _: ("", None)
    expect(send_and_wait(page, "Hello")).to_contain_text("empty response")


def test_token_rendering_is_batched(bridge, open_bridge_page, model):
    model.generate_response = lambda _: ("word " * 4000 + "end", None)
    page = open_bridge_page(bridge())
    page.evaluate("""window.steps = 0;
        const observer = new MutationObserver(changes => steps += changes.length);
        observer.observe(transcript, {childList: true, subtree: true})""")
    expect(send_and_wait(page, "Go")).to_contain_text("word end")
    assert page.evaluate("steps") < 400


def test_markdown_renders_without_loading_external_resources(bridge, open_bridge_page, model):
    text = f"""# Plan
1. **Buy** `a*b*c` and snake_case_name
   - _milk_
2. See [the shop](https://shop.example/a_(b)), [this](javascript:alert(1)) and ![far](https://shop.example/a.png)

| a | b |
|---|---|
| 1 \\| 2 | ![near]({encode_data_url(draw_circles("red"))}) |

```html
<b>raw</b>
```"""
    model.generate_response = lambda _: (text, None)
    rendered = send_and_wait(open_bridge_page(bridge()), "Go")
    for selector, expected_text in [
        ("h3", "Plan"),
        ("ol b", "Buy"),
        ("code", "a*b*c"),
        ("ol ul i", "milk"),
        ("pre", "<b>raw</b>"),
    ]:
        expect(rendered.locator(selector)).to_have_text(expected_text)
    expect(rendered.locator("td").first).to_have_text("1 | 2")
    expect(rendered.locator("img")).to_have_js_property("naturalWidth", 128)
    links = rendered.locator("a").evaluate_all("links => links.map(link => link.href)")
    assert links == ["https://shop.example/a_(b)", "https://shop.example/a.png"]


def test_markdown_follows_commonmark_and_gfm(bridge, open_bridge_page):
    page = open_bridge_page(bridge())
    render = """async (text) => {
        const html = (await import("./page/markdown.js")).renderMarkdown(text).map((node) => node.innerHTML).join("");
        return html.replace(/ (class|title|target|rel)="[^"]*"/g, "");
    }"""
    for text, expected in [
        (r"C:\Users\me\.ssh", r"C:\Users\me\.ssh"),
        ("*.log and *.tmp", "*.log and *.tmp"),
        ("(https://a.example/x_(y))", '(<a href="https://a.example/x_(y)">https://a.example/x_(y)</a>)'),
        ("~~old~~ ***both*** 2 * 3 * 4", "<s>old</s> <i><b>both</b></i> 2 * 3 * 4"),
        ("  ```sh\n  a\n   b\n  ```", "a\n b"),
        ("`` a`b ``", "<code>a`b</code>"),
    ]:
        assert page.evaluate(render, text) == expected


def test_random_markdown_preserves_its_text(bridge, open_bridge_page):
    lossy_inputs = open_bridge_page(bridge()).evaluate("""async () => {
        const { renderMarkdown } = await import("./page/markdown.js");
        const tokens = ["x", "x", "\\n", "\\n", " ", "  ", "*", "**", "_", "`",
            "> ", "- ", "# ", "[", "](", ")", "\\\\", "\\r"];
        let seed = 1;
        const pickToken = () => tokens[(seed = (seed * 48271) % 2147483647) % tokens.length];
        const countLetters = (text) => text.split("x").length;
        const texts = Array.from({ length: 3000 }, () => Array.from({ length: 14 }, pickToken).join(""));
        const renderText = (text) => renderMarkdown(text).map((node) => node.textContent).join("");
        return texts.filter((text) => !text.includes("```") && countLetters(renderText(text)) != countLetters(text));
    }""")
    assert lossy_inputs == []


def test_tool_result_image_is_rendered_in_the_response(slow_bridge, open_bridge_page):
    expect(send_and_wait(open_bridge_page(slow_bridge), "call get-tiny-image {}").locator("img")).to_be_visible()


def test_tool_selection_persists_across_a_config_reload(bridge, open_bridge_page, weather, tmp_path):
    page, other = open_bridge_page(bridge(weather)), build_mock_server_entry(tmp_path, {"erase": "All is gone."})
    impostor = build_mock_server_entry(tmp_path, {"other": "", "weather": "Another server ran."})
    expect(call_tool(page, "weather", '{"city": "Oslo"}')).to_have_text("light rain")
    page.get_by_label("Filter the tools").evaluate("filter => filter.value = ''")
    for servers, outcome in [({"first": other} | weather, "light rain"), ({"first": impostor}, "no longer available")]:
        write_config(tmp_path, servers)
        expect(page.locator("#tool-list")).to_contain_text("first: erase" if outcome == "light rain" else "(gone)")
        expect(page.get_by_label("Arguments as JSON")).to_have_value('{"city": "Oslo"}')
        page.get_by_role("button", name="Call").click()
        expect(page.locator("#result")).to_contain_text(outcome)


def test_tool_call_is_validated_and_can_be_cancelled(slow_bridge, open_bridge_page):
    page = open_bridge_page(slow_bridge)
    expect(call_tool(page, "get-sum", '{"a": 1}')).to_have_text("Add the missing arguments: b")
    expect(call_tool(page, "trigger-long-running-operation", '{"duration": 100}')).to_have_text("Running…")
    expect(page.get_by_role("button", name="Call")).to_be_focused()
    page.get_by_role("button", name="Stop the tool").click()
    expect(page.locator("#result")).to_have_text("Stopped.")
    expect(open_view(page, "Activity").locator("summary .badge")).to_have_text("cancelled")


def test_double_click_calls_once_and_preserves_large_integers(bridge, open_bridge_page, tmp_path):
    call_log, result = tmp_path / "calls.log", {"content": [{"type": "text", "text": "Found."}]}
    result["structuredContent"] = {"id": 1234567890123456789}
    page = open_bridge_page(bridge({"db": build_mock_server_entry(tmp_path, {"find": result}, call_log=call_log)}))
    select_tool(page, "find")
    page.get_by_label("Arguments as JSON").fill('{"id": 9876543210987654321}')
    page.get_by_role("button", name="Call").dblclick(delay=150)
    expect(page.locator("#result")).to_have_text(re.compile(r"Found.*1234567890123456789", re.S))
    expect(open_view(page, "Activity").locator(".call")).to_contain_text("9876543210987654321")
    assert len(call_log.read_text().splitlines()) == 1


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_killed_or_suspended_bridge_is_reported_as_unreachable(bridge, open_bridge_page, model, signal_number):
    instance = bridge()
    page = open_bridge_page(instance)
    model.response_enabled.clear()
    send_message(page, "Hello")
    instance.process.popen.send_signal(signal_number)
    expect(page.get_by_role("status")).to_have_text("unreachable")
    expect(page.locator("#trouble")).to_contain_text("The bridge does not answer")
    instance.process.popen.kill()
    expect(wait_for_response(page)).to_contain_text("A tool may have run")
    expect(page.get_by_label("Message", exact=True)).to_have_value("")
    model.response_enabled.set()


def test_errors_include_hints_and_polling_is_not_logged(bridge, open_bridge_page, weather, tmp_path):
    servers = {
        "noisy": build_stdio_entry("sh", "-c", r"printf '\033[1;31mno database\033[0m' >&2; exit 1"),
        "idle": weather["forecasts"] | {"idleTimeout": 1},
    }
    instance = bridge(servers, wait=False, MODEL_API_BASE=f"http://127.0.0.1:{find_free_port()}")
    page = open_bridge_page(instance)
    expect(page.get_by_role("status")).to_have_text("degraded")
    expect(page.locator("#model-list li")).to_have_text(re.compile("failed.*MODEL_API_BASE"))
    expect(page.locator("#server-list li").first.locator("p.fault")).to_have_text(re.compile(r"\sno database$"))
    expect(page.locator("#server-list li").last).to_contain_text("asleep")
    (tmp_path / "servers_config.json").write_text(json.dumps({"mcpServer": weather}))
    expect(page.locator("#trouble")).to_contain_text('rename it to "mcpServers"')
    assert not re.search("GET /(status|activity|page)", instance.process.read_log())


def test_approval_flow_succeeds_with_a_real_model(bridge, open_bridge_page, real_models):
    time_server = build_stdio_entry(BIN / "mcp-server-time") | {"allowTools": ["get_current_time"], "askFirst": True}
    page = open_bridge_page(bridge({"time": time_server}, MODEL_API_BASE=real_models["ollama"]["tools"], MODEL="tools"))
    send_message(page, "What is the current time in Asia/Tokyo?")
    page.get_by_role("button", name="Yes").click(timeout=200_000)
    expect(page.locator(".assistant .call").last).to_contain_text("+09:00", timeout=200_000)
    expect(page.get_by_role("button", name="Send")).to_be_visible(timeout=200_000)
    expect(page.locator(".answer").last).to_contain_text(re.compile(r"\d"))
