// Uses much that libstdc++ gained after GLIBCXX_3.4.24, beside state that a process must have only once.
#include <charconv>
#include <condition_variable>
#include <filesystem>
#include <format>
#include <fstream>
#include <future>
#include <iostream>
#include <random>
#include <sstream>
#include <thread>

[[gnu::noipa]] static void may_throw(bool does) { if (does) throw std::runtime_error("thrown"); }
[[gnu::noipa]] static void guarded(bool does) noexcept { std::string text(40, 'x'); may_throw(does); }

extern "C" void run() {
  std::stringstream text;
  text << 1.5 << ' ' << std::format("{:.2f}", 2.0);
  double parsed = 0;
  const char digit = '3';
  std::from_chars(&digit, &digit + 1, parsed);
  text << " " << parsed;
  std::promise<int> promise;
  std::future<int> future = promise.get_future();
  future.wait_for(std::chrono::milliseconds(1));
  std::mutex mutex;
  std::condition_variable changed;
  bool is_done = false;
  std::thread worker([&] {
    try { may_throw(true); } catch (...) { promise.set_exception(std::current_exception()); }
    std::lock_guard held(mutex);
    is_done = true;
    changed.notify_one();
  });
  { std::unique_lock held(mutex); changed.wait(held, [&] { return is_done; }); }
  worker.join();
  try { future.get(); } catch (const std::exception &error) { text << ' ' << error.what(); }
  try { (void)std::filesystem::file_size("missing"); } catch (const std::filesystem::filesystem_error &error) { text << ' ' << error.path1(); }
  std::ofstream(std::filesystem::path("made")) << _Float16(text.str().size()) * 1.0f;
  for (auto &entry : std::filesystem::directory_iterator(".")) if (entry.path().filename() == "made") text << " listed";
  std::cout << text.str() << std::endl;
  std::set_terminate([] { std::cout << "terminated" << std::endl; std::_Exit(0); });
  guarded(true);
}
