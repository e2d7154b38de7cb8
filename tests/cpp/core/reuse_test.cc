// The memory of large batches is used again, but never while someone still reads it.

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "base/mapping.h"
#include "ship/outbox.h"
#include "sink/send_buffers.h"

namespace rankscope::internal {
namespace {

constexpr std::size_t kBytes = std::size_t{200} << 10;

void PushBatch(Outbox& outbox, std::size_t bytes) {
  Message message;
  message.seq = message.rows = outbox.next_seq();
  message.payload.assign(bytes, static_cast<char>(message.seq));
  ASSERT_TRUE(outbox.Push(message));
}

TEST(Outbox, UsesItsLogAgainAndKeepsEachMessageWhole) {
  const Mapping log(-1, 8 * kBytes);
  Outbox outbox(log.data(), log.size());
  const auto size = [](std::uint64_t seq) { return seq * 7919 % kBytes; };
  for (std::uint64_t seq = 1; seq <= 500; ++seq) {
    PushBatch(outbox, size(seq));
    if (seq <= 3) continue;
    const Message& oldest = *outbox.Next(0);
    ASSERT_EQ(oldest.payload, std::string(size(seq - 3), static_cast<char>(seq - 3)));
    outbox.Confirm(seq - 3);
  }
  outbox.Confirm(500);
  EXPECT_EQ(outbox.bytes(), 0U);
  PushBatch(outbox, 8 * kBytes - 128);  // All gaps are one again.
}

TEST(Outbox, IsRecoveredAsFarAsItsCheckpointAndNoFurther) {
  const Mapping dead_log(-1, kBytes), log(-1, kBytes);
  Outbox dead(dead_log.data(), kBytes), outbox(log.data(), kBytes);
  std::vector<char> checkpoint(64);
  for (int i = 0; i < 4; ++i) PushBatch(dead, 100);
  Archive saving(Archive::kSave, checkpoint.data(), checkpoint.size());
  dead.Transfer(saving, nullptr);
  dead.Confirm(2);
  PushBatch(dead, 100);  // In the place of the first.

  Archive loading(Archive::kLoad, checkpoint.data(), checkpoint.size());
  outbox.Transfer(loading, dead_log.data());
  EXPECT_EQ(outbox.oldest_seq(), 3U);
  EXPECT_EQ(outbox.next_seq(), 5U);
  EXPECT_EQ(outbox.confirmed_rows(), 1U + 2);
  EXPECT_EQ(outbox.numbered_rows(), 1U + 2 + 3 + 4);
  EXPECT_EQ(outbox.Next(0)->payload, std::string(100, 3));
}

TEST(SendBuffers, ABufferIsUsedAgainOnceItsMessageEnds) {
  SendBuffers buffers;
  const void* first = buffers.Copy(std::string(kBytes, 'a')).data();
  const std::string decoy(kBytes, 'x');  // Takes that memory, if it was freed.
  EXPECT_EQ(buffers.Copy(decoy).data(), first);
}

TEST(SendBuffers, MessagesKeepTheirBytesHoweverManyAreOut) {
  std::vector<zmq::message_t> messages;
  {
    SendBuffers buffers;
    for (char fill = 'a'; fill <= 'z'; ++fill) {
      messages.push_back(buffers.Copy(std::string(kBytes + fill, fill)));
      if (fill == 'e') buffers.Clear();
    }
  }
  for (char fill = 'a'; fill <= 'z'; ++fill) {
    EXPECT_EQ(messages[fill - 'a'].to_string_view(), std::string(kBytes + fill, fill));
  }
}

}  // namespace
}  // namespace rankscope::internal
