#include <gtest/gtest.h>

#include <cmath>
#include <latch>
#include <thread>

#include "base/resources.h"
#include "meter/charge.h"
#include "meter/fake_tree.h"
#include "support/fails_with.h"
#include "zubda/footprint.h"

namespace zubda::testing {
namespace {

constexpr double kExact = 1e-6;

class Metering : public ::testing::Test {
 protected:
  Metering() { tree_.add_zone("intel-rapl:0", "package-0", 0); }
  void burn(uint64_t joules) { tree_.count("intel-rapl:0", microjoules_ += joules * 1'000'000); }

  FakeTree tree_;
  uint64_t microjoules_ = 0;
};

TEST_F(Metering, StoppingTwiceOrRestartingCountsNothingTwice) {
  Meter meter(tree_.options());
  burn(10);
  meter.start();
  meter.stop();
  burn(500);
  meter.stop();
  EXPECT_NEAR(meter.total().joules(), 10, kExact);
  meter.start();
  burn(7);
  EXPECT_NEAR(meter.total().joules(), 17, kExact);
  EXPECT_NEAR(meter.total().joules(), 17, kExact);
}

TEST_F(Metering, RegionsNestAndAddUpByPath) {
  Meter meter(tree_.options());
  for (int round = 0; round < 2; ++round) {
    burn(100);
    Meter::Region outer = meter.region("request");
    burn(1);
    {
      const Meter::Region inner = meter.region("decode");
      burn(5);
    }
    EXPECT_NEAR(outer.stop().joules(), 6, kExact);
    burn(100);
    EXPECT_NEAR(outer.stop().joules(), 6, kExact);
  }
  const std::vector<RegionUsage> regions = meter.regions();
  ASSERT_EQ(regions.size(), 2U);
  EXPECT_EQ(regions[1].path, "request/decode");
  EXPECT_EQ(regions[1].count, 2U);
  EXPECT_NEAR(regions[0].usage.joules(), 12, kExact);
  EXPECT_NEAR(regions[1].usage.joules(), 10, kExact);
}

TEST_F(Metering, TasksThatOverlapShareWhatIsUsedMeanwhile) {
  Meter meter(tree_.options());
  Meter::Region all = meter.region("all");
  Meter::Region first = meter.region("first", &all);
  burn(10);
  Meter::Region second = meter.region("second", &all);
  Meter::Region inner = meter.region("inner", &second);
  burn(40);
  const Usage early = first.stop();
  burn(7);
  EXPECT_NEAR(early.joules(), 30, kExact);
  EXPECT_NEAR(second.stop().joules(), 27, kExact);
  burn(100);
  EXPECT_NEAR(inner.stop().joules(), 127, kExact);
  EXPECT_NEAR(all.stop().joules(), 157, kExact);
  EXPECT_LT(early.charged_seconds(), early.seconds);
  EXPECT_EQ(meter.regions().at(3).path, "all/second/inner");
}

TEST_F(Metering, AThreadThatWaitsLeavesTheEnergyToOneThatWorks) {
  Meter meter(tree_.options());
  std::latch opened(1);
  std::latch done(1);
  double waiting = 0;
  std::thread other([&] {
    Meter::Region region = meter.region("waits");
    opened.count_down();
    done.wait();
    waiting = region.stop().joules();
  });
  opened.wait();
  Meter::Region region = meter.region("works");
  for (const double start = thread_cpu_seconds(); thread_cpu_seconds() < start + 0.1;) {
  }
  burn(100);
  const double working = region.stop().joules();
  done.count_down();
  other.join();
  EXPECT_GT(working, 80);
  EXPECT_NEAR(working + waiting, 100, 0.01);
}

TEST_F(Metering, StepsShorterThanTheSensorsPeriodAreNotCountedTwice) {
  Meter meter(tree_.options());
  double charged = 0;
  for (int step = 0; step < 20; ++step) {
    meter::Charge charge(&meter, "answers");
    if (step % 5 == 0) burn(3);
    charged += charge.stop();
  }
  EXPECT_NEAR(charged, 12, kExact);
}

TEST_F(Metering, BusyNeighboursDoNotPayForTheCpusThatAJobHolds) {
  Recording recording(tree_);
  burn(400);
  recording.at(10);
  recording.account.machine_cpu_seconds = 20;
  recording.account.spare_cpu_seconds = 20;
  EXPECT_NEAR(recording.usage().joules(), 20 * 0.74, kExact);
  EXPECT_NEAR(recording.usage().active_joules(), 0, kExact);
}

TEST_F(Metering, ARegionMayOutliveItsMeter) {
  Meter::Region region;
  {
    Meter meter(tree_.options());
    region = meter.region("late");
    burn(3);
  }
  burn(50);
  EXPECT_NEAR(region.stop().joules(), 3, kExact);
}

TEST_F(Metering, ABusyNeighbourIsNotChargedToTheJob) {
  Recording recording(tree_);
  burn(400);
  recording.at(10);
  recording.account.cpu_seconds = 10;
  recording.account.machine_cpu_seconds = 40;
  const Energy shared = recording.usage().parts[0];
  EXPECT_NEAR(shared.machine_joules, 400, kExact);
  EXPECT_NEAR(shared.joules, 100, kExact);
  EXPECT_NEAR(shared.idle_joules, 4 * 0.74 * 10 / 4, kExact);
  recording.account.machine_cpu_seconds = 10.1;
  EXPECT_NEAR(recording.usage().joules(), 400, kExact);
}

TEST(Heat, GivesThePeakTheMeanAndTheTimeAboveTheLimit) {
  const FakeTree tree;
  EXPECT_FALSE(Recording(tree).usage().cpu_heat);
  const std::string chip = "class/hwmon/hwmon2/";
  for (const auto& [name, value] : {std::pair{"name", "k10temp"},
                                    {"temp1_label", "Tctl"},
                                    {"temp1_input", "120000"},
                                    {"temp2_label", "Tdie"},
                                    {"temp2_input", "60000"}})
    tree.set(chip + name, value);
  Recording recording(tree);
  recording.at(5);
  tree.set(chip + "temp2_input", 95000);
  recording.at(7);
  recording.at(10);
  recording.account.cpu_seconds = 10;
  const Heat heat = recording.usage().cpu_heat.value_or(Heat());
  EXPECT_EQ(heat.peak_celsius, 95);
  EXPECT_DOUBLE_EQ(heat.mean_celsius, (6 * 60 + 4 * 95) / 10.0);
  EXPECT_EQ(heat.seconds_above_limit, 4);
  EXPECT_DOUBLE_EQ(heat.extra_cooling_joules, 35 * 0.01 * 10 * 0.4);
  EXPECT_EQ(recording.flags("hot_cpu"), 1U);
}

/// The joules and samples of a minute of a power curve, at the sampler's own pace or at a fixed one.
std::pair<double, uint64_t> follow(double (*watts)(double), std::optional<double> period) {
  double now = 0;
  meter::Machine machine;
  machine.cpu = meter::Source({EnergySource::kIntegrated, "", 0}, {{[&] { return watts(now); }}});
  meter::Sampler sampler(std::move(machine));
  meter::Account account = sampler.sample(0);
  while (now < 60) {
    now = std::min(now + period.value_or(sampler.period()), 60.0);
    account.add(sampler.sample(now));
  }
  return {account.cpu.joules, account.samples};
}

TEST(Pace, CatchesBurstsThatOneHertzMisses) {
  // 30 W, and for 0.7 s in every 3 a smooth burst of up to 200 W more, which holds 70 J.
  const auto bursty = [](double time) {
    const double within = std::fmod(time, 3) - 0.55;
    return 30 + (within > 0 && within < 0.7 ? 200 * std::pow(std::sin(M_PI * within / 0.7), 2) : 0);
  };
  constexpr double kJoules = 60 * 30 + 20 * 70;
  EXPECT_NEAR(follow(bursty, {}).first, kJoules, 0.02 * kJoules);
  EXPECT_GT(std::abs(follow(bursty, 1).first - kJoules), 0.1 * kJoules);
}

TEST(Pace, EasesWhilePowerIsSteadyAndQuickensWhenItChanges) {
  const auto [joules, steady] = follow([](double) { return 200.0; }, {});
  EXPECT_NEAR(joules, 12000, kExact);
  EXPECT_NEAR(steady, 25 + 58, 3);
  EXPECT_GT(follow([](double time) { return time < 30 ? 50.0 : 200.0; }, {}).second, steady + 20);
}

TEST(Footprint, FollowsTheFormulasAndTheTables) {
  constexpr double kKwh = 3.6e6;
  const Site france({.region = " fRance", .price = 0.2, .hourly_price = 3}, MachineTier::kDataCentreGpu);
  EXPECT_DOUBLE_EQ(france.co2_grams(kKwh), 41.79 * 1.4);
  EXPECT_DOUBLE_EQ(france.water_litres(kKwh), 3.6737 * 1.4 * 1.2);
  EXPECT_DOUBLE_EQ(france.cost(kKwh, 1800).value_or(0), 0.2 * 1.4 + 1.5);
  const Site namibia({.region = "na"}, MachineTier::kConsumerGpu);
  EXPECT_DOUBLE_EQ(namibia.co2_grams(kKwh), 47.62 * 1.2);
  EXPECT_DOUBLE_EQ(namibia.water_litres(kKwh), 4.81 * 1.1);
  EXPECT_TRUE(namibia.water_origin.starts_with("world average"));
  EXPECT_DOUBLE_EQ(Site({}, MachineTier::kCpu).co2_grams(kKwh), 471.84 * 1.1);
  for (const char* name : {"GB", "gbr", "UK", "united-kingdom"})
    EXPECT_EQ(Site({.region = name}, MachineTier::kCpu).region, "United Kingdom");
  EXPECT_TRUE(fails_with([] { Site({.region = "Germny"}, MachineTier::kCpu); }, {"Germny", "Germany"}));
  EXPECT_TRUE(
      fails_with([] { Site({.region = "korea"}, MachineTier::kCpu); }, {"North Korea", "South Korea"}));
  EXPECT_TRUE(fails_with([] { Site({.region = ""}, MachineTier::kCpu); }, {"--region"}));
  EXPECT_EQ(sustainability_score(124e6, 16, 0.5), 124);
  EXPECT_FALSE(sustainability_score(124e6, 16, 0));
}

}  // namespace
}  // namespace zubda::testing
