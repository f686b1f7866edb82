"""Stand-ins on loopback: a paged JSON service, and Facebook, X and YouTube as their documents describe them."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN = "t0ken/that+is=secret"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        parts, service = urlsplit(self.path), self.server.service
        service.requests.append(
            request := Request(self.command, parts.path, dict(parse_qsl(parts.query)), self.headers)
        )
        answer = service.interruptions.pop(len(service.requests), None) or service.answer(request)
        if answer == "hang up":
            self.close_connection = True
            return
        status, body, headers = (*answer, {})[:3]
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(service):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.service, service.url = service, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield service
        finally:
            server.shutdown()


class Service:
    """Its list is at /rows, and links its pages in three ways at once."""

    page_size, newest_first, since_is_inclusive, cursor = 3, False, False, "t"

    def __init__(self, rows=()):
        self.rows, self.requests = list(rows), []
        # Other answers, by the number of the request.
        self.interruptions = {}

    def interrupt(self, after, *answers):
        self.interruptions |= dict(enumerate(answers, len(self.requests) + after + 1))

    def cut(self, rows, start, size=100):
        """A page, and the token of the next."""
        end = (start := int(start or 0)) + min(int(size), self.page_size)
        return rows[start:end], str(end) if end < len(rows) else None

    def answer(self, request):
        given = request.query.get("api_key") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if given != TOKEN:
            return 401, {"error": {"message": f"{given} is no key"}}
        rows = self.rows[::-1] if self.newest_first else self.rows
        if (since := request.query.get("since")) and rows:
            since = type(rows[0][self.cursor])(since)
            rows = [r for r in rows if r[self.cursor] > since or (self.since_is_inclusive and r[self.cursor] == since)]
        rows, token = self.cut(rows, request.query.get("page"), self.page_size)
        link = token and f"/rows?{urlencode(request.query | {'page': token})}"
        body = {"result": {"items": rows}, "paging": {"token": token, "@odata.next": link and self.url + link}}
        return 200, body, {"Link": f'</rows>; rel="first", <{link}>; rel="next"'} if link else {}


class Network(Service):
    """Each row has id, t, author, text and likes. A comment has the id of its `post`, and perhaps a `parent`."""

    def newest(self, **wanted):
        rows = (row for row in self.rows if all(row.get(key) == value for key, value in wanted.items()))
        return sorted(rows, key=lambda row: row["t"], reverse=True)

    def stamp(self, row, end="Z"):
        return row["t"].replace(" ", "T") + end


class Twitter(Network):
    earliest_start = ""

    def answer(self, request):
        query, is_search = request.query, request.path == "/tweets/search/recent"
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"title": "Unauthorized", "type": "about:blank", "status": 401, "detail": "Unauthorized"}
        start = query.get("start_time")
        is_known = (is_search and "query" in query) or request.path == "/users/7/tweets"
        if not is_known or not 10 <= int(query["max_results"]) <= 100 or (start and start < self.earliest_start):
            return 400, {"errors": [{"message": "Invalid"}], "title": "Invalid Request"}
        rows = [row for row in self.newest() if self.stamp(row) >= (start or "")]
        rows, token = self.cut(rows, query.get("next_token" if is_search else "pagination_token"))
        wanted = ["id", "text", "edit_history_tweet_ids", *query.get("tweet.fields", "").split(",")]
        posts = [{key: value for key, value in self.post(row).items() if key in wanted} for row in rows]
        meta = {"result_count": len(posts)} | ({"next_token": token} if token else {})
        return 200, ({"data": posts} if posts else {}) | {"meta": meta}

    def post(self, row):
        counts = {"like_count": row["likes"], "reply_count": 1, "retweet_count": 2, "quote_count": 3}
        post = {"id": row["id"], "text": row["text"][:280], "created_at": self.stamp(row, ".000Z")}
        post |= {"author_id": row["author"], "public_metrics": counts | {"impression_count": 4}}
        post["edit_history_tweet_ids"] = [*row.get("was", ()), row["id"]]
        post |= {"note_tweet": {"text": row["text"]}} if len(row["text"]) > 280 else {}
        parent = row.get("parent") or row.get("post")
        return post | ({"referenced_tweets": [{"type": row.get("as", "replied_to"), "id": parent}]} if parent else {})


class Facebook(Network):
    def answer(self, request):
        query, (node, edge) = request.query, request.path.strip("/").split("/")
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 400, {"error": {"message": "Invalid OAuth access token.", "type": "OAuthException", "code": 190}}
        if edge == "feed":
            since = int(query.get("since", 0))
            rows = [r for r in self.newest(post=None) if datetime.fromisoformat(self.stamp(r)).timestamp() >= since]
        else:
            rows = self.newest(post=node, **({} if query.get("filter") == "stream" else {"parent": None}))[::-1]
        rows, token = self.cut(rows, query.get("after"), query["limit"])
        data = [{key: value for key, value in self.node(row).items() if key in query["fields"]} for row in rows]
        link = f"{self.url}{request.path}?{urlencode(query | {'access_token': TOKEN, 'after': token})}"
        return 200, {"data": data, "paging": {"cursors": {"after": token or "end"}} | ({"next": link} if token else {})}

    def node(self, row):
        node = {"id": row["id"], "created_time": self.stamp(row, "+0000"), "message": row["text"]}
        node["from"] = {"name": row["author"], "id": "1"}
        if row.get("post"):
            node |= {"like_count": row["likes"], "comment_count": len(self.newest(parent=row["id"]))}
            return node | ({"parent": {"id": row["parent"]}} if row.get("parent") else {})
        counts = {"reactions": row["likes"], "comments": len(self.newest(post=row["id"], parent=None))}
        return node | {edge: {"data": [], "summary": {"total_count": count}} for edge, count in counts.items()}


class YouTube(Network):
    def answer(self, request):
        query, videos = request.query, self.newest(post=None)
        if request.headers["X-Goog-Api-Key"] != TOKEN:
            return 400, {"error": {"code": 400, "message": "API key not valid.", "errors": [{"reason": "badRequest"}]}}
        if request.path == "/channels":
            uploads = {"relatedPlaylists": {"uploads": "UU7"}}
            channel = {"contentDetails": uploads, "statistics": {"videoCount": str(len(videos))}}
            return 200, {"pageInfo": {}} | ({"items": [channel]} if query["id"] == "UC7" else {})
        if request.path == "/videos":
            return 200, {"items": [self.video(row) for row in videos if row["id"] in query["id"].split(",")]}
        if request.path == "/playlistItems":
            if not videos or query["playlistId"] != "UU7":
                return 404, {"error": {"code": 404, "errors": [{"reason": "playlistNotFound"}]}}
            found = [{"contentDetails": {"videoId": r["id"], "videoPublishedAt": self.stamp(r)}} for r in videos]
        elif request.path == "/comments":
            found = list(map(self.comment, self.newest(parent=query["parentId"])))
        else:
            tops = [row for row in self.newest(parent=None) if row.get("post")]
            found = [self.thread(row) for row in tops if query.get("videoId") in (None, row["post"])]
        found, token = self.cut(found, query.get("pageToken"), query["maxResults"])
        return 200, {"items": found} | ({"nextPageToken": token} if token else {})

    def video(self, row):
        snippet = {"publishedAt": self.stamp(row), "channelTitle": row["author"], "title": row["text"]}
        return {"id": row["id"], "snippet": snippet, "statistics": {"likeCount": str(row["likes"]), "viewCount": "4"}}

    def comment(self, row):
        snippet = {"publishedAt": self.stamp(row), "authorDisplayName": row["author"], "textDisplay": row["text"]}
        return {"id": row["id"], "snippet": snippet | {"likeCount": row["likes"]}}

    def thread(self, row):
        replies = list(map(self.comment, self.newest(parent=row["id"])))
        snippet = {"videoId": row["post"], "topLevelComment": self.comment(row), "totalReplyCount": len(replies)}
        return {"id": row["id"], "snippet": snippet} | ({"replies": {"comments": replies[:1]}} if replies else {})


# By kind: the stand-in, and what its source follows.
NETWORKS = {
    "facebook": (Facebook, {"page": "7"}),
    "twitter": (Twitter, {"user": "7"}),
    "youtube": (YouTube, {"channel": "UC7"}),
}


def posted(number, t, **more):
    return {"id": f"p{number}", "t": t, "author": "ann", "text": f"text {number}", "likes": number} | more


def network_dataset(kind, url, follows=None, **keys):
    source = {"kind": kind, "url": url, "token": "${SERVICE_TOKEN}", **(follows or NETWORKS[kind][1])}
    return {"datasets": {"d": {"structure": kind, "sources": [source], **keys}}}
