// Input for the compiler workload: templates to instantiate and optimise. It is never run.
#include <algorithm>
#include <map>
#include <string>
#include <vector>

std::vector<std::string> commonest_first(const std::vector<std::string> &words);

std::vector<std::string> commonest_first(const std::vector<std::string> &words)
{
    std::map<std::string, int> counts;
    for (const std::string &word : words)
        counts[word]++;

    std::vector<std::string> distinct;
    distinct.reserve(counts.size());
    for (const auto &entry : counts)
        distinct.push_back(entry.first);
    std::sort(distinct.begin(), distinct.end(),
              [&](const std::string &a, const std::string &b) { return counts[a] > counts[b]; });
    return distinct;
}
