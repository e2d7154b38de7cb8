// The memory of large batches is used again, but never while someone still reads it.

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "ship/outbox.h"
#include "sink/send_buffers.h"

namespace rankscope::internal {
namespace {

constexpr std::size_t kBytes = std::size_t{200} << 10;

/// Returns where its payload is.
const void* PushBatch(Outbox& outbox, std::size_t bytes, char fill) {
  auto message = std::make_shared<Message>();
  message->seq = outbox.next_seq();
  message->payload = outbox.spares().Take(bytes);
  message->payload.append(bytes, fill);
  outbox.Push(message);
  return message->payload.data();
}

TEST(SparePayloads, AConfirmedBatchMakesRoomForOneOfAboutItsSize) {
  Outbox outbox;
  const void* first = PushBatch(outbox, kBytes, 'a');
  const std::size_t held_bytes = outbox.bytes();
  outbox.Confirm(1);
  EXPECT_EQ(outbox.bytes(), 0U);
  EXPECT_GE(outbox.spares().bytes(), kBytes);

  EXPECT_EQ(PushBatch(outbox, kBytes + 100, 'b'), first);
  EXPECT_EQ(outbox.held().front()->payload, std::string(kBytes + 100, 'b'));
  EXPECT_EQ(outbox.bytes() + outbox.spares().bytes(), held_bytes);
}

TEST(SparePayloads, ABatchOfAnotherSizeFreesThemAll) {
  for (const std::size_t bytes : {std::size_t{100}, kBytes / 2, 2 * kBytes}) {
    Outbox outbox;
    for (int i = 0; i < 3; ++i) PushBatch(outbox, kBytes, 'a');
    outbox.Confirm(3);
    PushBatch(outbox, bytes, 'b');
    EXPECT_EQ(outbox.spares().bytes(), 0U);
    EXPECT_LT(outbox.bytes(), bytes + 8192);
  }
}

TEST(SparePayloads, ABatchThatASinkStillHoldsIsLeftAlone) {
  Outbox outbox;
  PushBatch(outbox, kBytes, 'a');
  const Outbox::Entry held = outbox.Next(kBytes);
  outbox.Confirm(1);
  PushBatch(outbox, kBytes, 'b');
  EXPECT_EQ(held->payload, std::string(kBytes, 'a'));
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
