"""A Space is shown in a frame on another site, where browsers withhold ordinary cookies."""

from playwright.sync_api import expect

from tests.browser.conftest import new_visitor

KEY = "a-long-secret-for-tests"


def test_the_key_opens_the_page_in_another_sites_frame(serve, browser):
    with serve(tabs=["traces"], profile="public", api_key=KEY) as server:
        page = new_visitor(browser)
        # To a browser, localhost and 127.0.0.1 are two sites.
        outer = f"{server.url.replace('127.0.0.1', 'localhost')}/outer"
        body = f'<iframe src="{server.url}/" width="1200" height="800"></iframe>'
        page.route(outer, lambda route: route.fulfill(content_type="text/html", body=body))
        page.context.grant_permissions(["local-network-access"])
        page.goto(outer)
        frame = page.frame_locator("iframe")
        frame.get_by_label("API key").fill(KEY)
        frame.get_by_role("button", name="Log in").click()
        expect(frame.locator("gradio-app, .gradio-container").first).to_contain_text("Traces")
        page.reload()
        expect(frame.locator("gradio-app, .gradio-container").first).to_contain_text("Traces")
        # The cookie belongs to that site's frame, so no other page can ride on it.
        assert page.goto(server.url).status == 401
        page.context.close()
