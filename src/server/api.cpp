#include "server/api.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "server/page.h"

namespace thinbit::server {
namespace {

constexpr int kWorkers = 4;
/// Of the bodies that wait for a worker, but for the first.
constexpr std::size_t kMaxPendingBytes = std::size_t{256} << 20;
/// Should the page ever let markup through, it could still load, run and send nothing.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

struct Route {
  std::string_view path;
  // A route has one of these, unless the Api answers it from its own state.
  const char* page_type = nullptr;
  Json (*describe)(const ServedModel&) = nullptr;
  Json (*answer)(const Field&, const ServedModel&) = nullptr;
  Translation (*translate)(const Field&, const ModelView&) = nullptr;

  [[nodiscard]] bool takes_body() const { return answer != nullptr || translate != nullptr; }
  [[nodiscard]] bool is_public() const { return page_type != nullptr || path == "/health"; }
};

constexpr std::array<Route, 17> kRoutes{{
    {.path = "/", .page_type = "text/html"},
    {.path = "/style.css", .page_type = "text/css"},
    {.path = "/chat.js", .page_type = "text/javascript"},
    {.path = "/markdown.js", .page_type = "text/javascript"},
    {.path = "/health"},
    {.path = "/metrics"},
    {.path = "/props", .describe = describe_properties},
    {.path = "/v1/models", .describe = list_models},
    {.path = "/v1/models/ID", .describe = describe_model},
    {.path = "/tokenize", .answer = tokenize},
    {.path = "/detokenize", .answer = detokenize},
    {.path = "/apply-template", .answer = apply_template},
    {.path = "/v1/messages/count_tokens", .answer = count_tokens},
    {.path = "/v1/chat/completions", .translate = translate_chat_completion},
    {.path = "/v1/completions", .translate = translate_completion},
    {.path = "/v1/responses", .translate = translate_response},
    {.path = "/v1/messages", .translate = translate_message},
}};

/// Base URLs are given both with and without /v1, so either finds any route.
const Route* find_route(std::string_view path) {
  const auto bare = [](std::string_view text) {
    return text.substr(text.starts_with("/v1/") ? 3 : 0);
  };
  if (bare(path).starts_with("/models/")) path = "/v1/models/ID";
  const auto* found =
      std::ranges::find(kRoutes, bare(path), [&](const Route& route) { return bare(route.path); });
  return found == kRoutes.end() ? nullptr : found;
}

Dialect dialect_of(const HttpRequest& request) {
  const bool is_anthropic =
      request.path.find("/messages") != std::string::npos || request.header("anthropic-version");
  return is_anthropic ? Dialect::kAnthropic : Dialect::kOpenAi;
}

/// A request on its way from the server's thread to a worker and back.
struct Errand {
  const Route* route;
  std::string body;
  Caller caller;
  std::atomic<bool> is_wanted = true;
  // One of these is the outcome.
  std::optional<HttpResponse> response;
  std::optional<Job> job;
};

class Api final : public HttpHandler {
 public:
  Api(HttpServer& http, const ServedModel& model, Engine engine, const ApiOptions& options)
      : model_(&model),
        access_(options.access, http.is_loopback()),
        log_prompts_(options.log_prompts),
        services_{.engine = &engine_, .http = &http, .workers = &workers_, .log = options.log},
        engine_(std::move(engine), {.max_waiting = options.max_waiting,
                                    .on_stop = [&http](const auto& /*error*/) { http.drain(); }}) {}

  [[nodiscard]] std::optional<std::string> fatal_error() const { return engine_.fatal_error(); }

  std::optional<HttpResponse> screen(const HttpRequest& head) override {
    try {
      return answer_head(head);
    } catch (const std::exception&) {
      return error_response(ApiError::from_current_exception(), dialect_of(head));
    }
  }

  HttpResponse refusal(const HttpRequest& head, int status, const std::string& why) override {
    return error_response({status, why}, dialect_of(head));
  }

  void handle(HttpRequest request, std::shared_ptr<HttpExchange> exchange) override {
    const std::size_t bytes = request.body.size();
    if (pending_bytes_ > kMaxPendingBytes) {
      return exchange->respond(refusal(request, 429, "too many requests are waiting to be read"));
    }
    pending_bytes_ += bytes;
    const auto errand = std::make_shared<Errand>();
    errand->route = find_route(request.path);
    errand->body = std::move(request.body);
    errand->caller = {std::move(exchange), dialect_of(request), errand->route->path};
    errand->caller.exchange->on_disconnect([errand] { errand->is_wanted = false; });
    workers_.run([this, errand, bytes] {
      if (errand->is_wanted) prepare(*errand);
      services_.http->post([this, errand, bytes] {
        pending_bytes_ -= bytes;
        if (errand->is_wanted) conclude(*errand);
      });
    });
  }

  HttpHeaders common_headers(const HttpRequest& head) override {
    HttpHeaders headers = access_.cors_headers(head);
    headers.emplace_back("Cache-Control", "no-store");
    headers.emplace_back("X-Content-Type-Options", "nosniff");
    return headers;
  }

  void completed(const HttpRequest& head, int status) override {
    const Route* route = find_route(head.path);
    const std::string_view name = route != nullptr ? route->path : "other";
    services_.metrics.count_response(name, status);
    // Not the message, which may quote the request.
    if (status >= 400 && status != kClientLeft) {
      services_.log(fmt::format("{}: status {}", name, status));
    }
  }

  void abandon() override {
    for (const auto& generation : std::exchange(services_.under_way, {})) {
      generation->fail({503, "the server is shutting down"});
    }
    engine_.drain();
  }

 private:
  /// Answers all that has no body.
  std::optional<HttpResponse> answer_head(const HttpRequest& head) {
    access_.check_source(head);
    if (head.method == "OPTIONS") return HttpResponse{.headers = {{"Allow", "GET, HEAD, POST"}}};
    const Route* route = find_route(head.path);
    if (route == nullptr) throw ApiError(404, fmt::format("there is no route {:.100}", head.path));
    if (!route->is_public()) access_.check_key(head);

    const char* method = route->takes_body() ? "POST" : "GET";
    if ((head.method == "HEAD" ? "GET" : head.method) != method) {
      HttpResponse response = refusal(head, 405, fmt::format("{} takes {}", route->path, method));
      response.headers.emplace_back("Allow", method);
      return response;
    }
    if (!route->takes_body()) return answer_get(*route);
    if (head.header("content-encoding").value_or("identity") != "identity") {
      throw ApiError(415, "the body must not be compressed");
    }
    return std::nullopt;
  }

  [[nodiscard]] HttpResponse answer_get(const Route& route) const {
    if (route.describe != nullptr) return {.body = route.describe(*model_).text()};
    if (route.page_type != nullptr) {
      return {
          .content_type = fmt::format("{}; charset=utf-8", route.page_type),
          .body = std::string(page_file(route.path == "/" ? "index.html" : route.path.substr(1))),
          .headers = {{"Content-Security-Policy", kPagePolicy}}};
    }
    if (route.path == "/metrics") {
      return {.content_type = "text/plain; version=0.0.4",
              .body = services_.metrics.report(engine_.counters())};
    }
    if (fatal_error()) throw ApiError(503, "the device has failed");
    return {.body = Json::object({{"status", "ok"}}).text()};
  }

  /// On a worker's thread.
  void prepare(Errand& errand) const {
    try {
      const Field body = Field::parse(std::exchange(errand.body, {}));
      if (errand.route->answer != nullptr) {
        errand.response = {.body = errand.route->answer(body, *model_).text()};
      } else {
        errand.job = prepare_job(errand.route->translate(body, model_->view), *model_);
      }
    } catch (const std::exception&) {
      errand.response = error_response(ApiError::from_current_exception(), errand.caller.dialect);
    }
  }

  void conclude(Errand& errand) {
    const Caller& caller = errand.caller;
    if (errand.response) return caller.exchange->respond(*errand.response);
    try {
      Job& job = *errand.job;
      for (const std::string& warning : job.warnings) {
        services_.log(fmt::format("{}: warning: {}", caller.route, warning));
      }
      for (const std::string& prompt : std::exchange(job.prompts, {})) {
        if (log_prompts_) services_.log(fmt::format("{}: {}", caller.route, Json(prompt).text()));
      }
      std::make_shared<Generation>(services_, std::move(job), caller)->start();
    } catch (const std::exception&) {
      caller.exchange->respond(error_response(ApiError::from_current_exception(), caller.dialect));
    }
  }

  const ServedModel* model_;
  Access access_;
  bool log_prompts_;
  std::size_t pending_bytes_ = 0;
  Generation::Services services_;
  // Last, so that their threads end before the rest does.
  EngineThread engine_;
  Workers workers_{kWorkers};
};

}  // namespace

void serve(HttpServer& http, const ServedModel& model, Engine engine, const ApiOptions& options,
           const std::function<void()>& on_ready) {
  Api api(http, model, std::move(engine), options);
  http.run(api, on_ready);
  if (const auto error = api.fatal_error()) fail("{}", *error);
}

}  // namespace thinbit::server
